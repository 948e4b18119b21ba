//! Warning of a cast that takes a quantized layer's parts for weights.

use hashbrown::HashSet;
use tensorkeep_core::base::Warning;

use crate::checkpoint::Checkpoint;

/// For a checkpoint that rules have made.
pub(in crate::rules) fn warning_of_casts(result: &Checkpoint) -> Option<Warning> {
    let original = result.original();
    let cast = result.changes().tensors.iter().filter(|change| change.cast && !change.computed);
    let cast: Vec<&String> = cast.flat_map(|change| &change.sources).collect();
    if cast.is_empty() {
        return None;
    }
    let (layers, strays) = (original.quantized_layers(), original.stray_scales());
    let codes: HashSet<&String> = layers.iter().map(|layer| &layer.parts[0]).collect();
    let scales: HashSet<&String> = layers.iter().flat_map(|layer| &layer.parts[1..]).chain(&strays).collect();

    let cast_codes: Vec<_> = cast.iter().filter(|name| codes.contains(*name)).collect();
    let cast_scales: Vec<_> = cast.iter().filter(|name| scales.contains(*name)).collect();
    if let Some(first) = cast_codes.first() {
        return Some(Warning::CastCodes { first: first.to_string(), count: cast_codes.len() });
    }
    Some(Warning::CastScales { first: cast_scales.first()?.to_string(), count: cast_scales.len() })
}
