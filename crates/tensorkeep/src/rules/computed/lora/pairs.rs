//! Finding the base's tensor for each of an adapter's names: as it stands, under a prefix, or by inference.

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{DType, Error, IndexMap, Result, invalid, parse_index},
    tensor::Tensor,
};

use super::{base::Base, detour::Detour};
use crate::{load::Slot, model::jury::Jury};

/// As deep as `state_dict.conditioner.embedders.0.transformer.text_model`.
const DEEPEST_PREFIX: usize = 8;

/// A tensor that an adapter changes.
pub(super) struct Wanted<'a> {
    pub(super) name: &'a str,
    /// The start of the name that says what part of a pipeline it is in. If that ends in `_`, so did every dot after it.
    pub(super) component: &'a str,
    /// It is missing if only the layer's bias changes.
    pub(super) shape: Option<Vec<usize>>,
}

#[derive(Default)]
pub(super) struct Pairs {
    /// By the adapter's names. A tensor that the detour has rearranged has that name too, and any other its own.
    pub(super) found: HashMap<String, Tensor>,
    pub(super) detour: Option<Detour>,
}

impl Pairs {
    /// Those that have the base's own names, but for a prefix or for being flattened.
    pub(super) fn by_names(base: &Base<'_>, wanted: &[Wanted<'_>]) -> Result<Self> {
        let mut pairs = Self::default();
        let mut components: IndexMap<&str, Vec<&Wanted<'_>>> = IndexMap::default();
        for each in wanted {
            components.entry(each.component).or_default().push(each);
            pairs.found.extend(base.find(each.name).map(|tensor| (each.name.into(), tensor.clone())));
        }
        components.retain(|_, group| group.iter().any(|each| !pairs.found.contains_key(each.name)));
        if !components.is_empty() {
            let ends = flattened_ends(base);
            for (component, group) in components {
                let found = under_one_prefix(&ends, &group)?;
                // Inference can do nothing for flattened names, so the error may as well name one that is missing.
                if found.len() == group.len() || component.ends_with('_') {
                    pairs.found.extend(found.into_iter().map(|(name, tensor)| (name.into(), tensor.clone())));
                }
            }
        }
        Ok(pairs)
    }

    /// Pairs what is left with the tensors that are still free, since transformers renames weights as it loads them.
    pub(super) fn infer(&mut self, base: &Base<'_>, wanted: &[Wanted<'_>]) -> Result<()> {
        let is_open = |each: &&Wanted<'_>| !self.found.contains_key(each.name) && !each.component.ends_with('_');
        let slot = |each: &Wanted<'_>| Some(Slot::new(each.name, DType::F32, each.shape.clone()?));
        let mut slots: Vec<Slot> = wanted.iter().filter(is_open).filter_map(slot).collect();
        if slots.is_empty() {
            return Ok(());
        }
        let named: HashSet<&str> = wanted.iter().map(|each| each.name).collect();
        let siblings: Vec<Slot> = slots.iter().filter_map(sibling).filter(|it| !named.contains(&*it.path)).collect();
        slots.extend(siblings);
        // An adapter may leave blocks out, and those of the rest must not be taken to be numbered anew.
        let blocks: HashSet<_> = slots.iter().map(|slot| numbers(&slot.path).first().copied()).collect();
        let taken: HashSet<_> = self.found.values().map(|tensor| tensor.name.clone()).collect();
        let is_free = |name: &str| !taken.contains(name) && blocks.contains(&numbers(name).first().copied());
        let free = base.tensors.gathered(|tensor| is_free(tensor.name()))?;

        let proposal = free.fit_part(&slots);
        let unmatched: HashSet<&String> = proposal.unmatched.iter().collect();
        let detour = Detour::new(free, proposal.rules.clone())?;
        for Slot { path, .. } in slots.iter().filter(|slot| !unmatched.contains(&slot.path)) {
            let (placed, sources) = (detour.placed.tensor(path)?, detour.sources(path));
            if let Some(source) = sources.iter().find(|source| may_differ(source, placed)) {
                return Err(invalid!(
                    "it seems to be the base's `{}`, whose rows or values a converter may have changed; merge into \
                     the model that the adapter was trained on (convert a GGUF to a folder first), or pass rules that \
                     convert the base to that model",
                    source.name()
                )
                .at_tensor(path));
            }
            let is_same_block = |source: &&Tensor| {
                let (ours, theirs) = (numbers(source.name()), numbers(path));
                ours.starts_with(&theirs) || theirs.starts_with(&ours)
            };
            // A layer that fits only when it is transposed is likelier another one, such as the up projection for the down.
            let is_sound = sources.iter().all(is_same_block) && !(detour.is_rearranged(path) && placed.is_transposed());
            if let Some(&first) = sources.first().filter(|_| is_sound) {
                self.found.insert(path.clone(), if detour.is_rearranged(path) { placed } else { first }.clone());
            }
        }
        self.detour = Some(detour);
        self.found.extend(self.by_neighbours(base, wanted));
        Ok(())
    }

    /// Pairs what is left, such as a bias without its weight, by what became of its layer or else of its block.
    fn by_neighbours(&self, base: &Base<'_>, wanted: &[Wanted<'_>]) -> Vec<(String, Tensor)> {
        let mut renamed = Jury::new();
        for (name, tensor) in self.found.iter().filter(|(_, tensor)| base.tensors.get(tensor.name()).is_some()) {
            for (theirs, ours) in scopes(name).into_iter().zip(scopes(tensor.name())) {
                renamed.hear(theirs, ours);
            }
        }
        let taken: HashSet<&str> = self.found.values().map(Tensor::name).collect();
        let follow = |each: &Wanted<'_>| {
            let tensor = scopes(each.name).into_iter().find_map(|scope| {
                base.tensors.get(&format!("{}{}", renamed.verdict([scope]).agreed()?, &each.name[scope.len()..]))
            })?;
            (!taken.contains(tensor.name())).then(|| (each.name.into(), tensor.clone()))
        };
        wanted.iter().filter(|each| !self.found.contains_key(each.name)).filter_map(follow).collect()
    }
}

/// The path of a tensor's layer, and that of its block, which ends at the first index. Outside a block it is the layer's.
fn scopes(name: &str) -> [&str; 2] {
    let mut paths = name.match_indices('.').map(|(end, _)| &name[..end]);
    let layer = paths.clone().next_back().unwrap_or(name);
    [layer, paths.find(|path| path.rsplit('.').next().and_then(parse_index).is_some()).unwrap_or(layer)]
}

/// The other layer of a plain feed-forward network. Only beside it does `fc1` or `fc2` have a role.
fn sibling(slot: &Slot) -> Option<Slot> {
    let ends = [("mlp.fc1.weight", "mlp.fc2.weight"), ("mlp.fc2.weight", "mlp.fc1.weight")];
    let path = ends.iter().find_map(|(own, other)| Some(format!("{}{other}", slot.path.strip_suffix(own)?)))?;
    Some(Slot::new(path, slot.dtype, slot.shape.iter().rev().copied().collect::<Vec<_>>()))
}

/// Whether code bases that have two names for this tensor are known to store it in two ways.
fn may_differ(source: &Tensor, placed: &Tensor) -> bool {
    let (layout, word) = (&source.layout, source.layer_word());
    let is_marked = layout.rotary().is_some() || layout.norm().is_some() || layout.may_be_converted();
    word != placed.layer_word() && (is_marked || ["wq", "wk"].contains(&word))
}

/// The indexes in a name.
pub(super) fn numbers(name: &str) -> Vec<u64> {
    name.split('.').filter_map(parse_index).collect()
}

/// For each end of a name, with its dots as underscores: the tensors that have it, and what comes before it in them.
type Ends<'a> = HashMap<String, Vec<(&'a str, &'a Tensor)>>;

fn flattened_ends<'a>(base: &Base<'a>) -> Ends<'a> {
    let mut ends = Ends::new();
    for &tensor in &base.tensors.all {
        let starts = [0].into_iter().chain(tensor.name().match_indices('.').map(|(dot, _)| dot + 1));
        for (prefix, end) in starts.take(DEEPEST_PREFIX).map(|start| tensor.name().split_at(start)) {
            ends.entry(end.replace('.', "_")).or_default().push((prefix, tensor));
        }
    }
    ends
}

/// The tensors for a component's names, in the part of the base that has most of them.
fn under_one_prefix<'w, 'a>(ends: &Ends<'a>, group: &[&Wanted<'w>]) -> Result<Vec<(&'w str, &'a Tensor)>> {
    let mut by_prefix: IndexMap<&str, Vec<(&str, &Tensor)>> = IndexMap::default();
    for wanted in group {
        let end = wanted.name[wanted.component.len()..].replace('.', "_");
        let size = wanted.shape.as_ref().map(|shape| shape.iter().fold(1usize, |size, &len| size.saturating_mul(len)));
        // transformers has saved CLIP's text encoder with this prefix and without.
        for &(prefix, tensor) in ends.get(end.trim_start_matches("text_model_")).into_iter().flatten() {
            if size.is_some_and(|size| size != tensor.element_count()) {
                continue;
            }
            let found = by_prefix.entry(prefix).or_default();
            if let Some((_, other)) = found.last().filter(|(name, _)| *name == wanted.name) {
                return Err(ambiguous(wanted.name, other, tensor));
            }
            found.push((wanted.name, tensor));
        }
    }
    let most = by_prefix.values().map(Vec::len).max().unwrap_or(0);
    by_prefix.retain(|_, found| found.len() == most);
    if let Some(found) = by_prefix.swap_remove("") {
        return Ok(found);
    }
    let mut best = by_prefix.into_values();
    match (best.next(), best.next()) {
        (Some(first), Some(second)) if most == group.len() => Err(ambiguous(first[0].0, first[0].1, second[0].1)),
        (first, _) => Ok(first.unwrap_or_default()),
    }
}

fn ambiguous(name: &str, first: &Tensor, second: &Tensor) -> Error {
    invalid!("it could be the base's `{}` or `{}`; give rules that keep only one", first.name(), second.name())
        .at_tensor(name)
}
