//! From pairs of layers to the tensors that give each parameter its values.

use alloc::{vec, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::base::nearest;

use super::{
    choices::Choices,
    meaning::{Layer, Role, joined, vocabulary::standard_leaf},
    pairing::{Pair, Pairing},
    sides::Sides,
};
use crate::load::LayerKind;

/// Tensors of the checkpoint that give tensors of the model. One side has just one, and the other its parts in order.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) sources: Vec<usize>,
    pub(super) wanted: Vec<usize>,
    pub(super) usage: Usage,
    /// Whether the sources are matrices that lie the other way round.
    pub(super) is_turned: bool,
}

/// What a matrix is for, which says whether frameworks differ in how they store it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Linear,
    Table,
    /// One side multiplies by a lone parameter, perhaps from the right, where the other has a linear layer.
    LoneAndLinear,
    Unknown,
}

impl Link {
    fn turned_by_shape(self, sides: &Sides<'_>) -> Self {
        let is_matrix = sides.wanted[self.wanted[0]].shape.len() == 2;
        Self { is_turned: is_matrix && self.axis(sides, false).is_none() && self.axis(sides, true).is_some(), ..self }
    }

    pub(super) fn is_plain(&self) -> bool {
        self.sources.len() == 1 && self.wanted.len() == 1
    }

    /// The sources' axis along which the parts lie, if the shapes fit when the sources are turned or not as given.
    pub(super) fn axis(&self, sides: &Sides<'_>, is_turned: bool) -> Option<usize> {
        let as_stored = |&wanted: &usize| {
            let mut shape = sides.wanted[wanted].shape.clone();
            if is_turned {
                shape.reverse();
            }
            shape
        };
        let wanted: Vec<Vec<usize>> = self.wanted.iter().map(as_stored).collect();
        let wanted: Vec<&[usize]> = wanted.iter().map(Vec::as_slice).collect();
        let sources: Vec<&[usize]> = self.sources.iter().map(|&source| &*sides.sources[source].shape).collect();
        if self.is_plain() {
            return (sources == wanted).then_some(0);
        }
        (0..sources[0].len()).find(|&axis| {
            let whole = joined(&sources, axis);
            whole.is_some() && whole == joined(&wanted, axis)
        })
    }
}

/// A link for each tensor that both layers of a pair have.
pub(super) fn of_pair(pairing: &Pairing<'_>, pair: Pair, sides: &Sides<'_>) -> Vec<Link> {
    let (source, target) = pairing.layers(pair);
    let mut links = Vec::new();
    for member in &target.members {
        let sources =
            tensors(source, pairing.source.layers, misspelling(member.leaf, source, target).unwrap_or(member.leaf));
        let wanted = tensors(target, pairing.target.layers, member.leaf);
        let Some((sources, wanted)) = sources.zip(wanted) else { continue };
        let link = Link { sources, wanted, usage: usage(source, target), is_turned: false }.turned_by_shape(sides);
        if link.is_plain() || link.axis(sides, link.is_turned).is_some() {
            links.push(link);
        }
    }
    links
}

/// The source's spelling of a leaf that it lacks, if just one of its other leaves is nearly that and means nothing else.
fn misspelling<'a>(leaf: &str, source: &Layer<'a>, target: &Layer<'_>) -> Option<&'a str> {
    let spare = |layer: &Layer<'_>, other: &Layer<'_>| {
        layer.members.iter().filter(|own| other.member(own.leaf).is_none()).count()
    };
    if source.member(leaf).is_some() || spare(source, target) != 1 || spare(target, source) != 1 {
        return None;
    }
    let other = source.members.iter().find(|member| target.member(member.leaf).is_none())?.leaf;
    let is_near = leaf.len() == other.len() && !nearest(leaf, [other].into_iter()).is_empty();
    (is_near && standard_leaf(leaf).is_some() && standard_leaf(other).is_none()).then_some(other)
}

/// The layer's tensor for a leaf, or that of each of its parts.
fn tensors(layer: &Layer<'_>, layers: &[Layer<'_>], leaf: &str) -> Option<Vec<usize>> {
    let own = layer.member(leaf)?.tensor;
    if !layer.is_fusion() {
        return Some(vec![own]);
    }
    layer.parts.iter().map(|&part| Some(layers[part].member(leaf)?.tensor)).collect()
}

fn usage(source: &Layer<'_>, target: &Layer<'_>) -> Usage {
    let is_table =
        |layer: &Layer<'_>| layer.kind == LayerKind::Embedding || layer.role.as_ref().is_some_and(Role::is_table);
    let is_linear = |layer: &Layer<'_>| {
        layer.kind == LayerKind::Linear
            || layer.role.is_some()
            || layer.member("bias").is_some()
            || (layer.block.is_some() && !layer.is_bare && !layer.speaks_of_table())
    };
    if target.kind != LayerKind::Linear && (is_table(source) || is_table(target)) {
        Usage::Table
    } else if source.is_bare != target.is_bare && !source.speaks_of_table() && !target.speaks_of_table() {
        Usage::LoneAndLinear
    } else if is_linear(source) || is_linear(target) {
        Usage::Linear
    } else {
        Usage::Unknown
    }
}

/// The links of all pairs, and then of the tensors that have one name and that nothing else accounts for.
pub(super) fn all(pairing: &Pairing<'_>, choices: &Choices, sides: &Sides<'_>) -> Vec<Link> {
    let mut links: Vec<Link> = pairing.pairs().flat_map(|pair| of_pair(pairing, pair, sides)).collect();
    let (mut used, mut provided) = ends(&links);
    // What a layer has beyond its partner is not for another layer to take, unless a rule has named one for it.
    let stated = pairing.source.layers.iter().enumerate().filter(|&(number, _)| pairing.is_stated(number));
    let stated: HashSet<&str> =
        stated.flat_map(|(_, layer)| &layer.members).map(|member| sides.sources[member.tensor].name()).collect();
    for (source, target) in pairing.pairs().map(|pair| pairing.layers(pair)) {
        if source.path != target.path {
            used.extend(source.members.iter().map(|member| member.tensor));
            let members = target.members.iter().map(|member| member.tensor);
            provided.extend(members.filter(|&wanted| !stated.contains(sides.wanted[wanted].name)));
        }
    }
    let is_open = |source: &usize| !used.contains(source) && !choices.sources.contains(source);
    let open: HashMap<&str, usize> =
        (0..sides.sources.len()).filter(is_open).map(|source| (sides.sources[source].name(), source)).collect();
    for (number, wanted) in sides.wanted.iter().enumerate() {
        if let Some(&source) = open.get(wanted.name)
            && !provided.contains(&number)
            && !choices.wanted.contains(&number)
        {
            let link = Link { sources: vec![source], wanted: vec![number], usage: Usage::Unknown, is_turned: false };
            links.push(link.turned_by_shape(sides));
        }
    }
    // Rules come in the order of the file.
    links.sort_by_key(|link| link.sources[0]);
    links
}

/// The tensors that the links take, and those that they give.
pub(super) fn ends(links: &[Link]) -> (HashSet<usize>, HashSet<usize>) {
    let sources = links.iter().flat_map(|link| &link.sources).copied().collect();
    (sources, links.iter().flat_map(|link| &link.wanted).copied().collect())
}

/// Takes out the links that want the name of a tensor that stays where it is. Their own sources then stay too.
pub(super) fn withdraw_blocked(links: &mut Vec<Link>, dropped: &[usize], sides: &Sides<'_>) {
    let (mut leaving, _) = ends(links);
    leaving.extend(dropped);
    let mut staying: Vec<usize> = (0..sides.sources.len()).filter(|source| !leaving.contains(source)).collect();
    let mut link_for: HashMap<&str, usize> = HashMap::new();
    for (number, link) in links.iter().enumerate() {
        link_for.extend(link.wanted.iter().map(|&wanted| (sides.wanted[wanted].name, number)));
    }
    let mut blocked = HashSet::new();
    while let Some(source) = staying.pop() {
        if let Some(&number) = link_for.get(sides.sources[source].name())
            && blocked.insert(links[number].sources[0])
        {
            staying.extend(&links[number].sources);
        }
    }
    links.retain(|link| !blocked.contains(&link.sources[0]));
}
