//! Pairing a list with one whose first or last member has a name of its own.
//!
//! `proj_in, layers.0, proj_out` is `layers.0, layers.1, layers.2`. Equal names must not be asked first, since here they
//! belong to different layers.

use alloc::vec::Vec;

use tensorkeep_core::base::IndexMap;

use super::{
    alignment::{Alignment, Pair, Way},
    evidence::are_compatible,
    state::Pairing,
};
use crate::{
    meaning::{Layer, vocabulary::Concept},
    names::{is_index, last_two, leaf, parent, stem},
};

/// A layer's place among those of its module.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    First,
    Numbered(u64),
    Last,
}

/// The layers of one module that have equally many axes and a place, in their order.
type Chain = Vec<(Place, usize)>;

pub(super) fn pair(pairing: &mut Pairing<'_>) {
    let all_sources = chains(pairing.source.layers);
    for (key, targets) in chains(pairing.target.layers) {
        let Some(sources) = all_sources.get(&key).filter(|sources| sources.len() == targets.len()) else { continue };
        let is_list = |chain: &Chain| chain.iter().all(|(place, _)| matches!(place, Place::Numbered(_)));
        if is_list(sources) == is_list(&targets) {
            continue;
        }
        let pairs: Vec<Pair> =
            sources.iter().zip(&targets).map(|(&(_, source), &(_, target))| Pair { source, target }).collect();
        let fits = |&pair: &Pair| {
            let (source, target) = pairing.layers(pair);
            pairing.is_free(pair)
                && source.shape() == target.shape()
                && source.fits(target)
                && are_compatible(source, target)
        };
        if pairs.iter().all(fits) {
            pairing.accept(Alignment { pairs, way: Way::Partial });
        }
    }
}

/// The chains by the name of their module and the number of their axes, where that is one module with one list.
fn chains<'a>(layers: &[Layer<'a>]) -> IndexMap<(&'a str, usize), Chain> {
    let mut chains: IndexMap<_, Chain> = IndexMap::default();
    for (number, layer) in layers.iter().enumerate().filter(|(_, layer)| !layer.is_fusion()) {
        if let Some(place) = place(layer) {
            let module = module_of(layer);
            let name = if is_index(leaf(module)) { last_two(module) } else { leaf(module) };
            chains.entry((name, layer.shape().len())).or_default().push((place, number));
        }
    }
    chains.retain(|_, chain| {
        chain.sort_unstable();
        let module = module_of(&layers[chain[0].1]);
        let mut listed = chain.iter().filter(|(place, _)| matches!(place, Place::Numbered(_)));
        let Some(list) = listed.next().map(|&(_, layer)| stem(layers[layer].path)) else { return false };
        listed.all(|&(_, layer)| stem(layers[layer].path) == list)
            && chain.iter().all(|&(_, layer)| module_of(&layers[layer]) == module)
            && chain.windows(2).all(|two| two[0].0 != two[1].0)
    });
    chains
}

/// The module that holds a layer, or its list.
pub(super) fn module_of<'a>(layer: &Layer<'a>) -> &'a str {
    if is_index(layer.name()) { parent(layer.parent()) } else { layer.parent() }
}

fn place(layer: &Layer<'_>) -> Option<Place> {
    let own = layer.own().without(&[Concept::Norm]);
    match layer.own_number {
        Some(number) => Some(Place::Numbered(number)),
        None if own.is_empty() => None,
        None if own.is_within(&[Concept::In]) => Some(Place::First),
        None => own.is_within(&[Concept::Out, Concept::Final]).then_some(Place::Last),
    }
}
