//! Which of the tensors that no parameter takes can go without changing what the model computes.
//!
//! A head, a tower or an optimizer that stands apart can. Whatever lies among the layers that load took part in their
//! work, and then only the user can say that the model does without it.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::base::{IndexMap, Quoted};

use super::{
    choices::Choices,
    links::Link,
    meaning::{
        Concepts, Layer, Role,
        vocabulary::{self, BUFFERS, Concept, lists},
    },
    proposal::{Answer, Doubt},
    sides::{Sides, is_causal_mask},
};
use crate::{
    load::names::{ancestors, descent, folded, leaf, parent, template},
    model::training_state::is_optimizer_state,
    rules::Rules,
};

#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) spare: Vec<usize>,
    /// Those that may matter, by the reason why.
    doubtful: IndexMap<Reason, Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reason {
    InLayer,
    FurtherMember,
    AmongLayers,
}

/// Sorts the tensors in `left`. `layers` are the checkpoint's.
pub(super) fn sort(
    left: &[usize],
    links: &[Link],
    choices: &Choices,
    layers: &[Layer<'_>],
    sides: &Sides<'_>,
) -> Leftovers {
    let mut leftovers = Leftovers::default();
    if left.is_empty() {
        return leftovers;
    }
    // What is in question counts as loading, so that its neighbours are judged as they will be after the answer.
    let used: HashSet<usize> = links.iter().flat_map(|link| &link.sources).chain(&choices.sources).copied().collect();
    let open_sizes: HashSet<Vec<usize>> =
        choices.wanted.iter().map(|&wanted| sorted(&sides.wanted[wanted].shape)).collect();
    let real = || layers.iter().filter(|layer| !layer.is_fusion());
    let layer_of: HashMap<usize, &Layer<'_>> =
        real().flat_map(|layer| layer.members.iter().map(move |member| (member.tensor, layer))).collect();
    let loading =
        Loading::new(real().partition(|layer| layer.members.iter().any(|member| used.contains(&member.tensor))));

    let used_names: HashSet<&str> = used.iter().map(|&source| sides.sources[source].name()).collect();
    let ties = sides.framed.ties().into_iter().filter(|names| names.iter().any(|name| used_names.contains(name)));
    let copies: HashSet<&str> = ties.flatten().collect();

    for &source in left {
        let (name, shape) = (sides.sources[source].name(), &sides.sources[source].shape);
        let is_derived = lists(BUFFERS, leaf(name)) || is_causal_mask(name, shape);
        let reason = match layer_of.get(&source) {
            _ if is_derived || is_optimizer_state(name) => None,
            // A layer that shares its weights still does its work, unless it is a table or a head.
            Some(layer) if copies.contains(name) && layer.block.is_none() => None,
            Some(layer) => loading.reason_to_keep(layer),
            None => Some(Reason::AmongLayers),
        };
        // A layer with the shape of one that is in question may yet turn out to be it.
        let weight = layer_of.get(&source).map_or(&shape[..], |layer| layer.shape());
        match reason {
            Some(Reason::AmongLayers) if weight.len() > 1 && open_sizes.contains(&sorted(weight)) => {}
            Some(reason) => leftovers.doubtful.entry(reason).or_default().push(source),
            None => leftovers.spare.push(source),
        }
    }
    leftovers
}

fn sorted(shape: &[usize]) -> Vec<usize> {
    let mut lengths = shape.to_vec();
    lengths.sort_unstable();
    lengths
}

/// Where the layers that load are.
struct Loading<'a> {
    layers: HashSet<&'a str>,
    /// The modules that hold any of them, each with how many.
    modules: HashMap<&'a str, usize>,
    /// The templates of those modules, and of the layers.
    templates: HashSet<String>,
    /// The modules that hold a matrix that doesn't load, and that is no table.
    with_spare_matrix: HashSet<&'a str>,
    /// Whether one is a head that doesn't predict tokens, and so may take its input from a pooler.
    has_classifier: bool,
    head_modules: HashSet<&'a str>,
}

impl<'a> Loading<'a> {
    fn new((loading, left): (Vec<&Layer<'a>>, Vec<&Layer<'a>>)) -> Self {
        let mut modules: HashMap<&str, usize> = HashMap::new();
        for module in loading.iter().flat_map(|layer| ancestors(layer.path)) {
            *modules.entry(module).or_default() += 1;
        }
        let layers: HashSet<&str> = loading.iter().map(|layer| layer.path).collect();
        let with_role = |role| loading.iter().filter(move |layer| layer.role.as_ref() == Some(role));
        let tables: HashSet<_> = with_role(&Role::TokenTable).map(|table| &table.signature).collect();
        let is_matrix = |layer: &&&Layer<'a>| {
            layer.shape().iter().filter(|&&len| len > 1).count() >= 2 && !layer.speaks_of_table()
                || (layer.shape().len() == 2 && layer.member("bias").is_some())
        };
        Self {
            templates: modules.keys().chain(&layers).map(|path| template(path)).collect(),
            with_spare_matrix: left.iter().filter(is_matrix).flat_map(|layer| descent(layer.path)).collect(),
            has_classifier: with_role(&Role::Head).count() > 0
                && !with_role(&Role::Head).any(|head| tables.contains(&head.signature)),
            head_modules: with_role(&Role::Head).map(|head| head.parent()).collect(),
            layers,
            modules,
        }
    }

    /// Why a layer, or what is left of it, may matter.
    fn reason_to_keep(&self, layer: &Layer<'_>) -> Option<Reason> {
        if descent(layer.path).any(|path| self.layers.contains(path)) || vocabulary::is_adapter(layer.path) {
            return Some(Reason::InLayer);
        }
        // The branch is the outermost module around the layer of which nothing loads, and it hangs from the trunk.
        let Some((depth, branch)) = descent(layer.path).enumerate().find(|(_, path)| !self.modules.contains_key(path))
        else {
            return Some(Reason::AmongLayers);
        };
        let trunk = parent(branch);
        if self.templates.contains(&template(branch)) {
            return Some(Reason::FurtherMember);
        }
        let is_in_block = layer.block.is_some_and(|block| self.modules.contains_key(block));
        let name = layer.concepts[depth];
        let is_apart = if is_in_block {
            false
        } else if name.has(Concept::Training) {
            true
        } else if Concepts::union(&layer.concepts[depth..]).has(Concept::Pooler) {
            !self.has_classifier
        } else if name.has_any(&[Concept::Head, Concept::Task]) || layer.role == Some(Role::Head) {
            trunk.is_empty() || !self.head_modules.contains(trunk)
        } else {
            self.is_separate_network(layer, branch, name)
                && self.modules.get(trunk).is_none_or(|&count| count == self.layers.len())
        };
        (!is_apart).then_some(Reason::AmongLayers)
    }

    /// Whether a branch beside all that loads has weights that do work of their own, and don't prepare the input.
    fn is_separate_network(&self, layer: &Layer<'_>, branch: &str, name: Concepts) -> bool {
        let is_lone_number = layer.is_bare && layer.shape().iter().all(|&len| len == 1);
        let prepares_input = name.has_any(&[Concept::In, Concept::Before, Concept::Embedding, Concept::Position]);
        is_lone_number || (self.with_spare_matrix.contains(branch) && !prepares_input)
    }
}

impl Leftovers {
    pub(super) fn doubts(&self, sides: &Sides<'_>) -> Vec<Doubt> {
        let doubt = |(reason, sources): (&Reason, &Vec<usize>)| {
            let candidates = folded(sources.iter().map(|&source| sides.given_name(source)));
            let place = match reason {
                Reason::InLayer => "part of a layer that loads",
                Reason::FurtherMember => "an extra entry of a list that loads",
                Reason::AmongLayers => "among the layers that load",
            };
            let question = format!(
                "the model doesn't use {}, which is {place}; are its outputs right without it?",
                Quoted(&candidates)
            );
            let answers = vec![Answer::new("they are", sides.answer_for(sources, Rules::drop))];
            Doubt { question, wanted: Vec::new(), candidates, answers }
        };
        self.doubtful.iter().map(doubt).collect()
    }
}
