//! Which layer of one family goes with which of another.

use alloc::vec::Vec;

use hashbrown::HashMap;

use super::state::Pairing;
use crate::{
    meaning::Layer,
    names::{is_index, numbered},
};

/// A layer of the checkpoint and one of the model, by their positions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pair {
    pub source: usize,
    pub target: usize,
}

pub struct Alignment {
    pub pairs: Vec<Pair>,
    pub(super) way: Way,
}

impl Alignment {
    /// The same way of pairing, for those of its pairs that `translate` gives other numbers.
    pub fn translated(&self, translate: impl Fn(Pair) -> Option<Pair>) -> Self {
        Self { pairs: self.pairs.iter().copied().filter_map(translate).collect(), way: self.way }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    /// First with first and so on, whatever their numbers are.
    InOrder,
    /// Likewise, but that one side counts its blocks from the other end.
    Reversed,
    /// One family has more layers, and the others go by equal numbers.
    Partial,
}

/// The first way in which the shapes let two families go together.
pub fn align(pairing: &Pairing<'_>, sources: &[usize], targets: &[usize]) -> Option<Alignment> {
    let (source, target) = pairing.layers(Pair { source: sources[0], target: targets[0] });
    if source.is_fusion() && target.is_fusion() {
        return None;
    }
    if sources.len() != targets.len() {
        return partial(pairing, sources, targets);
    }
    if sources.len() > 1 && nests_lists_otherwise(source, target) {
        return None;
    }
    in_order(pairing, sources, targets).or_else(|| reversed(pairing, sources, targets))
}

pub(super) fn in_order(pairing: &Pairing<'_>, sources: &[usize], targets: &[usize]) -> Option<Alignment> {
    let pairs: Vec<Pair> = sources.iter().zip(targets).map(|(&source, &target)| Pair { source, target }).collect();
    let is_sound = sources.len() == targets.len() && all_fit(pairing, &pairs) && nest_alike(pairing, &pairs);
    is_sound.then_some(Alignment { pairs, way: Way::InOrder })
}

pub(super) fn reversed(pairing: &Pairing<'_>, sources: &[usize], targets: &[usize]) -> Option<Alignment> {
    let block = |&target: &usize| pairing.target.layers[target].block;
    block(&targets[0])?;
    pairing.source.layers[sources[0]].block?;
    let backwards: Vec<usize> = targets.chunk_by(|a, b| block(a) == block(b)).rev().flatten().copied().collect();
    in_order(pairing, sources, &backwards).map(|alignment| Alignment { way: Way::Reversed, ..alignment })
}

/// Pairs each layer of the shorter family with the layer that has its numbers. Both must start from the same numbers.
fn partial(pairing: &Pairing<'_>, sources: &[usize], targets: &[usize]) -> Option<Alignment> {
    let (source, target) = pairing.layers(Pair { source: sources[0], target: targets[0] });
    if source.position() != target.position() {
        return None;
    }
    let mut unpaired: HashMap<Vec<u64>, usize> =
        sources.iter().map(|&source| (pairing.source.layers[source].position(), source)).collect();
    let positions_are_distinct = unpaired.len() == sources.len();
    let partner = |&target: &usize| {
        let source = unpaired.remove(&pairing.target.layers[target].position())?;
        Some(Pair { source, target })
    };
    let pairs: Vec<Pair> = targets.iter().filter_map(partner).collect();
    let covers_shorter = pairs.len() == sources.len().min(targets.len());
    let is_sound = positions_are_distinct && covers_shorter && all_fit(pairing, &pairs);
    is_sound.then_some(Alignment { pairs, way: Way::Partial })
}

/// Whether each layer fits its partner, with the oblong matrices all turned or none.
fn all_fit(pairing: &Pairing<'_>, pairs: &[Pair]) -> bool {
    let mut is_turned = None;
    for &pair in pairs {
        let (source, target) = pairing.layers(pair);
        if !source.fits(target) {
            return false;
        }
        if matches!(source.shape(), [rows, columns] if rows != columns) {
            let this_is_turned = source.shape() != target.shape();
            if *is_turned.get_or_insert(this_is_turned) != this_is_turned {
                return false;
            }
        }
    }
    true
}

/// Two blocks of four experts are not four blocks of two. Lists that one side has flattened are not compared.
fn nest_alike(pairing: &Pairing<'_>, pairs: &[Pair]) -> bool {
    // From each layer to the next, the depth of the outermost list whose index changes.
    let step = |a: &Layer<'_>, b: &Layer<'_>| a.indexes.iter().zip(&b.indexes).take_while(|(a, b)| a == b).count();
    let mut steps: Vec<(usize, usize)> = Vec::new();
    for neighbours in pairs.windows(2) {
        let (source, target) = pairing.layers(neighbours[0]);
        let (next_source, next_target) = pairing.layers(neighbours[1]);
        let both = (step(source, next_source), step(target, next_target));
        if !steps.contains(&both) {
            steps.push(both);
        }
    }
    !has_crossing(&steps) && !is_entangled(&steps)
}

/// Whether a rising first number ever goes with a falling second one.
pub(super) fn has_crossing<T: Copy + Ord>(pairs: &[(T, T)]) -> bool {
    let mut sorted = pairs.to_vec();
    sorted.sort_unstable();
    !sorted.is_sorted_by_key(|&(_, second)| second)
}

/// Whether some pair's numbers each go with another number too, so that neither side just divides the other's members.
///
/// The pairs must be distinct, and have no crossing.
pub(super) fn is_entangled<T: Copy + Ord>(pairs: &[(T, T)]) -> bool {
    let mut sorted = pairs.to_vec();
    sorted.sort_unstable();
    sorted.windows(3).any(|three| {
        let [(a, x), (b, y), (c, z)] = [three[0], three[1], three[2]];
        (a == b && y == z) || (x == y && b == c)
    })
}

/// Whether both paths run through lists of the same names in another order, as `a.0.b.0` and `b.0.a.0` do.
fn nests_lists_otherwise(source: &Layer<'_>, target: &Layer<'_>) -> bool {
    fn list_names(path: &str) -> Vec<&str> {
        let segments: Vec<&str> = path.split('.').collect();
        segments.windows(2).filter(|two| is_index(two[1]) && numbered(two[0]).is_none()).map(|two| two[0]).collect()
    }
    let (mut a, mut b) = (list_names(source.path), list_names(target.path));
    let differ = a != b;
    a.sort_unstable();
    b.sort_unstable();
    differ && a == b
}
