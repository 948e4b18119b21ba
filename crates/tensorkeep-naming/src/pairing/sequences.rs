//! Pairing layers of one shape whose names say only in which order they run.
//!
//! `features.3.conv.0` and `blocks.1.1.conv_pw` share no word, and one side may call a layer `bn1` in one block and
//! `bn2` in the next. But if each side's layers of a shape form one sequence, the first is the first.

use alloc::{string::String, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::base::IndexMap;

use super::{
    alignment::in_order,
    evidence::are_compatible,
    state::{Pairing, Side, State},
};
use crate::{
    meaning::{
        Concepts, Layer, Signature,
        vocabulary::{Concept, ORDINALS},
    },
    names::{join, numbered, stem, template},
};

/// A segment without the number or word that gives its order, and that order.
type Step = (String, Option<u64>);

pub(super) fn pair(pairing: &mut Pairing<'_>) {
    pair_within(pairing, |_| Some(0), |_| Some(0));

    // The layers of different lists have no order, so each list is tried with those that it is paired with.
    let layers = pairing.pairs().map(|pair| pairing.layers(pair));
    let lists: IndexMap<_, ()> = layers.filter_map(|(a, b)| Some(((list_of(a)?, list_of(b)?), ()))).collect();
    let (mut sources, mut targets) = (HashMap::new(), HashMap::new());
    for (next, &(source, target)) in lists.keys().enumerate() {
        let scope = sources.get(source).or(targets.get(target)).copied().unwrap_or(next);
        sources.entry(source).or_insert(scope);
        targets.entry(target).or_insert(scope);
    }
    pair_within(pairing, |layer| sources.get(list_of(layer)?).copied(), |layer| targets.get(list_of(layer)?).copied());
}

fn list_of<'a>(layer: &Layer<'a>) -> Option<&'a str> {
    layer.block.map(stem)
}

/// Pairs the sequences among the layers for which the two functions give one scope.
fn pair_within<'a>(
    pairing: &mut Pairing<'a>,
    source_scope: impl Fn(&Layer<'a>) -> Option<usize>,
    target_scope: impl Fn(&Layer<'a>) -> Option<usize>,
) {
    let all_sources = by_shape(&pairing.source, source_scope);
    for (key, targets) in by_shape(&pairing.target, target_scope) {
        let Some(sources) = all_sources.get(&key).filter(|sources| sources.free.len() == targets.free.len()) else {
            continue;
        };
        // One layer a block, where the others of its shape are paired, would be a pair by elimination.
        let are_all = !sources.has_paired && !targets.has_paired;
        let are_varied =
            has_several_names(&sources.free, &pairing.source) || has_several_names(&targets.free, &pairing.target);
        if targets.free.len() < 2 || !(are_all || are_varied) {
            continue;
        }
        let sequences = as_sequence(&sources.free, &pairing.source).zip(as_sequence(&targets.free, &pairing.target));
        if let Some(alignment) = sequences.and_then(|(sources, targets)| in_order(pairing, &sources, &targets))
            && alignment.pairs.iter().map(|&pair| pairing.layers(pair)).all(|(a, b)| are_compatible(a, b))
        {
            pairing.accept(alignment);
        }
    }
}

/// The layers of one shape and scope.
#[derive(Default)]
struct Alike {
    free: Vec<usize>,
    has_paired: bool,
}

fn by_shape<'a>(
    side: &Side<'a>,
    scope: impl Fn(&Layer<'a>) -> Option<usize>,
) -> IndexMap<(&'a Signature<'a>, usize), Alike> {
    let mut groups: IndexMap<_, Alike> = IndexMap::default();
    for (number, layer) in side.layers.iter().enumerate().filter(|(_, layer)| !layer.is_fusion()) {
        let Some(scope) = scope(layer) else { continue };
        let alike = groups.entry((&layer.signature, scope)).or_default();
        if side.state(number) == State::Free {
            alike.free.push(number);
        } else {
            alike.has_paired = true;
        }
    }
    groups
}

fn has_several_names(layers: &[usize], side: &Side<'_>) -> bool {
    let name = |&layer: &usize| join(&template(side.layers[layer].parent()), side.layers[layer].name());
    layers.iter().any(|layer| name(layer) != name(&layers[0]))
}

/// The layers in the order in which they run, if the names of each two neighbours show it.
fn as_sequence(layers: &[usize], side: &Side<'_>) -> Option<Vec<usize>> {
    let mut steps: HashMap<&str, Step> = HashMap::new();
    let mut paths: Vec<(Vec<Step>, usize)> = Vec::new();
    for &layer in layers {
        let segments = side.layers[layer].path.split('.');
        let mut path: Vec<Step> =
            segments.map(|segment| steps.entry(segment).or_insert_with(|| step(segment)).clone()).collect();
        if let Some(order) = scaled_sublayer(&side.layers[layer]) {
            path.pop();
            path.push(("(sublayer)_scale".into(), Some(order)));
        }
        paths.push((path, layer));
    }
    paths.sort_unstable();
    let is_ordered = |two: &[(Vec<Step>, usize)]| {
        let parting = two[0].0.iter().zip(&two[1].0).find(|(a, b)| a != b);
        parting.is_some_and(|((a, _), (b, _))| a == b)
    };
    paths.windows(2).all(is_ordered).then(|| paths.iter().map(|&(_, layer)| layer).collect())
}

/// The place of a lone vector such as `attention_scale` or `ffn_gamma` in its block, where the attention runs first.
fn scaled_sublayer(layer: &Layer<'_>) -> Option<u64> {
    let own = layer.own();
    let is_scale = own.has(Concept::LayerScale) || layer.name().ends_with("_scale");
    if !is_scale || !layer.is_bare || layer.shape().len() != 1 || layer.block.is_none() {
        return None;
    }
    let sublayer = own.without(&[Concept::LayerScale, Concept::Unknown]);
    let place =
        [Concept::Attention, Concept::FeedForward].into_iter().position(|only| sublayer == Concepts::of(&[only]));
    place.map(|place| place as u64)
}

/// `ffn2_norm` is `ffn*_norm` and 2, and `out_layers` is `(in)_layers` and 1.
fn step(segment: &str) -> Step {
    let mut words: Vec<String> = segment.split('_').map(String::from).collect();
    for at in (0..words.len()).rev() {
        let as_number = numbered(&words[at]).map(|(stem, number)| ([stem, "*"].concat(), number));
        let as_word = ORDINALS.iter().find_map(|both| {
            let place = both.iter().position(|&word| word == words[at])?;
            Some((["(", both[0], ")"].concat(), place as u64))
        });
        if let Some((rest, order)) = as_number.or(as_word) {
            words[at] = rest;
            return (words.join("_"), Some(order));
        }
    }
    (segment.into(), None)
}
