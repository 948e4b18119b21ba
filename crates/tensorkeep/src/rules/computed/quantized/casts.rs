//! Warning of a cast that takes a quantized layer's parts for weights.

use hashbrown::HashSet;
use tensorkeep_core::base::Warning;

use super::layers::is_float8;
use crate::checkpoint::Checkpoint;

/// For a checkpoint that rules have made.
pub(in crate::rules) fn warning_of_casts(result: &Checkpoint) -> Option<Warning> {
    let original = result.original();
    let cast = result.changes().tensors.iter().filter(|change| change.cast && !change.computed);
    let cast: Vec<&str> = cast.flat_map(|change| &change.sources).map(String::as_str).collect();
    if cast.is_empty() {
        return None;
    }
    let layers = original.quantized_layers();
    let codes: HashSet<&str> = layers.iter().map(|layer| layer.parts[0].as_str()).collect();
    let scales: HashSet<&str> = layers.iter().flat_map(|layer| &layer.parts[1..]).map(String::as_str).collect();

    // One shard can have FP8 codes whose scales are in another, and then only the folder's settings tell.
    let is_lone_float8 =
        |name: &&str| !scales.contains(name) && original.get(name).is_some_and(|tensor| is_float8(tensor.dtype()));
    let has_lone_codes = cast.iter().any(is_lone_float8) && original.model.is_quantized();

    let cast_codes: Vec<_> =
        cast.iter().filter(|name| codes.contains(*name) || (has_lone_codes && is_lone_float8(name))).collect();
    let cast_scales: Vec<_> = cast.iter().filter(|name| scales.contains(*name)).collect();
    if let Some(first) = cast_codes.first() {
        return Some(Warning::CastCodes { first: first.to_string(), count: cast_codes.len() });
    }
    Some(Warning::CastScales { first: cast_scales.first()?.to_string(), count: cast_scales.len() })
}
