//! Giving each of a checkpoint's tensors its place in the faithful tree.

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{Error, Result, invalid, unsupported},
    tensor::Tensor,
};

use super::{
    Edits,
    calls::Calls,
    leftovers::Leftovers,
    moves::Moves,
    outline::{Outline, Place},
};
use crate::{
    Contents, ROOT_TENSOR, Value,
    containers::pickle::{Id, Ref, Slot},
};

/// A tensor that the file has.
pub(super) struct Old<'a> {
    /// As it was opened, under the name that it had then.
    tensor: &'a Tensor,
    /// None if it is the whole file.
    pub(super) place: Option<Place>,
    id: Id,
}

/// Finds the tensors that were opened. Those outside the `subtree`, or in a container that was removed, are left out.
pub(super) fn locate<'a>(
    outline: &mut Outline<'_>,
    opened: &'a [Tensor],
    subtree: Option<&str>,
) -> Result<Vec<Old<'a>>> {
    let prefix = subtree.map(|path| format!("{path}.")).unwrap_or_default();
    let mut olds = Vec::new();
    for tensor in opened {
        let Some(path) = tensor.name().strip_prefix(&prefix) else { continue };
        match outline.find(path)? {
            Some(place) => olds.push(Old { tensor, place: Some(place), id: outline.entry(place).id }),
            None if tensor.name() == ROOT_TENSOR && !outline.branches[outline.root].is_keyed => {
                olds.push(Old { tensor, place: None, id: outline.pickle.root });
            }
            None => {}
        }
    }
    Ok(olds)
}

/// Puts the checkpoint's tensors where `olds` were, and takes out those that it no longer has.
pub(super) fn place(
    outline: &mut Outline<'_>,
    calls: &mut Calls,
    olds: &[Old<'_>],
    new: &Contents,
    edits: &Edits<'_>,
    leftovers: &Leftovers,
) -> Result<()> {
    let sources = sources(olds, new, edits);
    let path = |outline: &Outline<'_>, old: &Old<'_>| old.place.map_or(ROOT_TENSOR.into(), |place| outline.path(place));
    let mut moves = Moves::default();
    for (tensor, source) in new.tensors().iter().zip(&sources) {
        if let Some(source) = source {
            moves.note(&path(outline, source), tensor.name());
        }
    }
    outline.follow(&moves)?;
    let nodes = nodes(outline, calls, new.tensors(), &sources, leftovers)?;

    let used: HashSet<_> = sources.iter().flatten().map(|source| source.place).collect();
    let mut staying = HashMap::new();
    for old in olds {
        let name = path(outline, old);
        if new.contains(&name) {
            staying.insert(name, old);
        } else if let Some(place) = old.place {
            take_out(outline, place, used.contains(&old.place))?;
        }
    }
    let mut claims = Claims::default();
    for ((tensor, source), node) in new.tensors().iter().zip(sources).zip(nodes) {
        match staying.get(tensor.name()) {
            Some(Old { place: None, .. }) => outline.tree.root = node,
            Some(&&Old { place: Some(place), id, .. }) => {
                if node != id.into() {
                    outline.replace(place, node)?;
                }
                claims.add(outline, place, node)?;
            }
            None => add(outline, tensor.name(), node, source.and_then(|source| source.place))
                .map_err(|error| error.at_tensor(tensor.name()))?,
        }
    }
    Ok(())
}

/// The old tensor that each new one came from, if that is known.
fn sources<'a, 'b>(olds: &'a [Old<'b>], new: &Contents, edits: &Edits<'_>) -> Vec<Option<&'a Old<'b>>> {
    let by_name: HashMap<_, _> = olds.iter().map(|old| (old.tensor.name(), old)).collect();
    let by_identity: HashMap<_, _> =
        olds.iter().rev().filter_map(|old| Some((old.tensor.exact_identity()?, old))).collect();

    let mut sources = Vec::new();
    for tensor in new.tensors() {
        let tied = tensor.exact_identity().and_then(|identity| by_identity.get(&identity).copied());
        let by_rules = edits.sources.get(tensor.name()).and_then(|source| by_name.get(source).copied());
        let candidates = [by_rules, by_name.get(tensor.name()).copied(), tied];
        let unchanged = candidates.into_iter().flatten().find(|old| old.tensor.is_same_as(tensor));
        sources.push(unchanged.or(candidates.into_iter().flatten().next()));
    }
    sources
}

/// The node of each tensor: its source's if it is unchanged, and otherwise a new one of the same kind.
fn nodes(
    outline: &mut Outline<'_>,
    calls: &mut Calls,
    tensors: &[Tensor],
    sources: &[Option<&Old<'_>>],
    leftovers: &Leftovers,
) -> Result<Vec<Ref>> {
    let mut nodes = Vec::new();
    let mut made = HashMap::new();
    // What each old node became, or None if it became several.
    let mut successors: HashMap<Id, Option<Ref>> = HashMap::new();
    for (tensor, source) in tensors.iter().zip(sources) {
        let like = source.map(|source| source.id);
        let identity = tensor.exact_identity().map(|identity| (like, identity));
        let node = match (source, identity.as_ref().and_then(|identity| made.get(identity))) {
            (Some(source), _) if source.tensor.is_same_as(tensor) && !leftovers.holds(tensor) => source.id.into(),
            (_, Some(&node)) => node,
            _ => calls.make(outline, tensor, like)?,
        };
        made.extend(identity.map(|identity| (identity, node)));
        if let Some(like) = like {
            let successor = successors.entry(like).or_insert(Some(node));
            *successor = successor.filter(|&known| known == node);
        }
        nodes.push(node);
    }
    // References that have no name, such as a pickled optimizer's to its parameters, follow too.
    for (old, successor) in successors {
        if let Some(new) = successor.filter(|&new| new != old.into() && !Calls::is_storage(outline.pickle, old)) {
            outline.tree.redirect(old.into(), new);
        }
    }
    Ok(nodes)
}

/// `None` takes the place of a list's item, so that the others keep their names, and of a module's dropped parameter.
fn take_out(outline: &mut Outline<'_>, place: Place, is_renamed: bool) -> Result<()> {
    if outline.has_key(place) && (is_renamed || !outline.branches[place.branch].is_module) {
        return outline.remove(place);
    }
    let none = outline.new_value(&Value::Null)?;
    outline.replace(place, none)
}

/// Adds a name that the file lacks: beside its source while it is under that dict's path, or else as deep as it goes.
fn add(outline: &mut Outline<'_>, name: &str, node: Ref, source: Option<Place>) -> Result<()> {
    if outline.find(name)?.is_some() {
        return Err(invalid!("a value has this name already; unset it, or choose another name"));
    }
    if let Some(source) = source.filter(|&source| outline.has_key(source))
        && let Some(key) = name.strip_prefix(&outline.prefix(source.branch))
    {
        return outline.add_after(source, key, node);
    }
    match outline.innermost(name)? {
        Some((branch, key)) if !outline.branches[branch].is_module => outline.add_last(branch, key, node),
        _ => Err(unsupported!("the file has no parent dict for this name; convert it to a flat one")),
    }
}

/// What each slot must hold. Two names reach one slot when their paths lead to the same container.
#[derive(Default)]
struct Claims(HashMap<Slot, Ref>);

impl Claims {
    fn add(&mut self, outline: &Outline<'_>, place: Place, node: Ref) -> Result<()> {
        for &slot in &outline.entry(place).slots {
            if *self.0.entry(slot).or_insert(node) != node {
                return Err(no_place(&outline.path(place)));
            }
        }
        Ok(())
    }
}

pub(super) fn no_place(name: &str) -> Error {
    let refusal = unsupported!(
        "the structure can't hold this change, as when two paths lead to one container; \
         change both in the same way, unset one, or convert the file to a flat one"
    );
    refusal.at_tensor(name)
}
