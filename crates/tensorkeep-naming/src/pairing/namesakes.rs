//! Pairing the families that have one name on both sides.
//!
//! Equal names are not taken one by one: `fc1, fc2` into `fc0, fc1` would then leave `fc1` where it is.

use alloc::{string::String, vec, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::base::IndexMap;

use super::{
    alignment::{Alignment, Pair, Way, in_order},
    families::{kind, sort},
    state::{Pairing, State},
};
use crate::{meaning::Layer, names::template};

pub(super) fn pair(pairing: &mut Pairing<'_>) {
    let real_sources = pairing.source.layers.iter().enumerate().filter(|(_, layer)| !layer.is_fusion());
    let by_path: HashMap<&str, usize> = real_sources.map(|(number, layer)| (layer.path, number)).collect();

    let source_families = by_name(pairing.source.layers);
    for (name, targets) in by_name(pairing.target.layers) {
        let Some(sources) = source_families.get(&name) else { continue };
        let Some(mut alignment) = align_namesakes(pairing, sources, &targets, &by_path) else { continue };
        for pair in alignment.pairs.clone() {
            if pairing.is_free(pair) && !pairing.is_stated(pair.source) && mean_different_things(pairing, pair) {
                pairing.source.set(pair.source, State::Held);
                pairing.target.set(pair.target, State::Held);
            }
        }
        alignment.pairs.retain(|&pair| pairing.is_free(pair));
        if !alignment.pairs.is_empty() {
            pairing.accept(alignment);
        }
    }

    // A layer whose weight is missing or encoded on one side is of another kind there, and is still the same layer.
    for (target, layer) in pairing.target.layers.iter().enumerate().filter(|(_, layer)| !layer.is_fusion()) {
        let Some(&source) = by_path.get(layer.path) else { continue };
        let pair = Pair { source, target };
        if kind(&pairing.source.layers[source]) != kind(layer) && pairing.is_free(pair) {
            pairing.accept(Alignment { pairs: vec![pair], way: Way::Partial });
        }
    }
}

/// The real layers by their names without numbers, whatever their roles.
fn by_name(layers: &[Layer<'_>]) -> IndexMap<(String, (usize, bool)), Vec<usize>> {
    let mut families: IndexMap<_, Vec<usize>> = IndexMap::default();
    for (number, layer) in layers.iter().enumerate().filter(|(_, layer)| !layer.is_fusion()) {
        families.entry((template(layer.path), kind(layer))).or_default().push(number);
    }
    for family in families.values_mut() {
        sort(family, layers);
    }
    families
}

fn align_namesakes(
    pairing: &Pairing<'_>,
    sources: &[usize],
    targets: &[usize],
    by_path: &HashMap<&str, usize>,
) -> Option<Alignment> {
    let namesake = |&target: &usize| {
        let layer = &pairing.target.layers[target];
        let source = *by_path.get(layer.path)?;
        (kind(&pairing.source.layers[source]) == kind(layer)).then_some(Pair { source, target })
    };
    let same_paths: Vec<Pair> = targets.iter().filter_map(namesake).collect();
    let one_has_all_of_the_other = same_paths.len() == sources.len().min(targets.len());
    // An answer puts a layer under its very name, and the rest of the family may follow in another answer.
    let is_stated = same_paths.iter().any(|pair| pairing.is_stated(pair.source));
    if !one_has_all_of_the_other && let Some(renumbered) = in_order(pairing, sources, targets) {
        return Some(renumbered);
    }
    // Past the first difference in the numbers, an equal name may be chance.
    let start_alike =
        same_paths.iter().enumerate().all(|(at, pair)| sources[at] == pair.source && targets[at] == pair.target);
    (one_has_all_of_the_other || start_alike || is_stated).then_some(Alignment { pairs: same_paths, way: Way::Partial })
}

fn mean_different_things(pairing: &Pairing<'_>, pair: Pair) -> bool {
    let (source, target) = pairing.layers(pair);
    // Rules that aim at Burn's own names for its norms are taken at their word.
    let is_plain = source.caveat.is_none() && target.caveat.is_none();
    is_plain && source.role.as_ref().zip(target.role.as_ref()).is_some_and(|(a, b)| a.contradicts(b))
}
