//! Taking back the pairs that would load, and that may well be wrong. They become questions.

use alloc::vec::Vec;

use hashbrown::HashSet;

use super::{
    alignment::Pair,
    chains::module_of,
    state::{Pairing, Side, State},
};
use crate::meaning::{Layer, Lexicon, Role, Signature, vocabulary::Concept};

pub(super) fn withdraw(pairing: &mut Pairing<'_>, lexicon: &Lexicon) {
    let mut guesses = chance_namesakes(pairing);
    guesses.extend(other_heads(pairing, lexicon));
    pairing.withdraw(&guesses);
}

/// Pairs by an equal name that says little, such as `layers.0`, where each side has a layer of that shape left beside it.
fn chance_namesakes(pairing: &Pairing<'_>) -> Vec<Pair> {
    let (sources, targets) = (left_by_module(&pairing.source), left_by_module(&pairing.target));
    let is_by_chance = |&pair: &Pair| {
        let (source, target) = pairing.layers(pair);
        let has_role =
            source.role.as_ref().zip(target.role.as_ref()).is_some_and(|(a, b)| a.confirms(b) && !a.repeats());
        let says_little = source.own().is_within(&[Concept::Norm]) && !has_role;
        source.path == target.path
            && says_little
            && !pairing.is_stated(pair.source)
            && sources.contains(&(module_of(source), &source.signature))
            && targets.contains(&(module_of(target), &target.signature))
    };
    pairing.pairs().filter(is_by_chance).collect()
}

fn left_by_module<'a>(side: &Side<'a>) -> HashSet<(&'a str, &'a Signature<'a>)> {
    let layers = side.layers.iter().enumerate();
    let left = layers.filter(|&(number, layer)| !layer.is_fusion() && side.state(number) != State::Paired);
    left.map(|(_, layer)| (module_of(layer), &layer.signature)).collect()
}

/// Pairs of heads that may be for different tasks. Their shapes don't show it: any choice between two has two rows.
fn other_heads(pairing: &Pairing<'_>, lexicon: &Lexicon) -> Vec<Pair> {
    let tables = pairing.source.layers.iter().filter(|layer| layer.role == Some(Role::TokenTable));
    let tables: HashSet<&Signature<'_>> = tables.map(|table| &table.signature).collect();
    // One code base gives one layer one name.
    let body = || pairing.pairs().filter(|&pair| pairing.layers(pair).0.block.is_some());
    let has_own_name = |pair: Pair| {
        let (source, target) = pairing.layers(pair);
        source.path == target.path && !pairing.is_stated(pair.source)
    };
    let is_one_code_base = body().next().is_some() && body().all(has_own_name);

    let may_differ = |&pair: &Pair| {
        let (source, target) = pairing.layers(pair);
        let is_head = |layer: &Layer<'_>| matches!(layer.role, Some(Role::Head | Role::TaskHead));
        let predicts_tokens = tables.contains(&source.signature);
        if source.path == target.path || predicts_tokens || !(is_head(source) || is_head(target)) {
            return false;
        }
        let is_renamed_within = module_of(source) == module_of(target) && !module_of(source).is_empty();
        (is_one_code_base && !is_renamed_within)
            || !lexicon.purpose(source.path).agree_with(&lexicon.purpose(target.path))
    };
    pairing.pairs().filter(may_differ).collect()
}
