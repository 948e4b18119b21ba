//! Finding the layers that turn a condition into shifts, scales and gates.

use tensorkeep_core::base::IndexMap;

use super::{
    layers::Layer,
    roles::{Caveat, Role},
    vocabulary::Concept,
    words::Concepts,
};

pub(super) fn assign(layers: &mut [Layer<'_>], is_in_out: bool) {
    let width = usual_inputs(layers, is_in_out);
    for layer in layers.iter_mut().filter(|layer| layer.role.is_none()) {
        let Some([outputs, inputs]) = layer.outputs_and_inputs(is_in_out) else { continue };
        let near = &layer.concepts[layer.concepts.len().saturating_sub(2)..];
        let is_named = Concepts::union(near).has(Concept::Modulation);
        let is_in_norm = near[0].has(Concept::Norm) && layer.own().is_empty();
        if !is_named && !is_in_norm {
            continue;
        }
        // The last norm's module may hold the output projection too, so only a block's layer is sure to be one.
        if layer.block.is_some() {
            layer.role = Some(Role::Modulation);
        }
        if outputs % 2 == 0 && [Some(inputs), width].contains(&Some(outputs / 2)) {
            layer.caveat = Some(Caveat::Halves);
        }
    }
}

/// The number of inputs that most matrices have, which is the width of the network.
fn usual_inputs(layers: &[Layer<'_>], is_in_out: bool) -> Option<usize> {
    let mut counts: IndexMap<usize, usize> = IndexMap::default();
    for [_, inputs] in layers.iter().filter_map(|layer| layer.outputs_and_inputs(is_in_out)) {
        *counts.entry(inputs).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(inputs, _)| inputs)
}
