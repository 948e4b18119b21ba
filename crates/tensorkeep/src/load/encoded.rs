//! Weights that are stored in parts, as codes with scales or as a direction with lengths, for a model that wants them
//! whole.

use alloc::{string::String, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::tensor::Tensor;

use super::{
    Slot,
    names::{as_weight_norm_part, leaf},
};
use crate::{checkpoint::Checkpoint, rules::Rules};

/// `dequantize` and `weight_norm`, each if the checkpoint has such parts and the model has no parameters like them.
pub(super) fn decoding(checkpoint: &Checkpoint, slots: &[Slot]) -> Rules {
    let leaves: HashSet<&str> = slots.iter().map(|slot| leaf(&slot.path)).collect();
    let is_taken = |part: &str| leaf(part) != "weight" && leaves.contains(leaf(part));

    let mut rules = Rules::new();
    let layers = checkpoint.quantized_layers();
    // The first two parts are the codes and their scales.
    if !layers.is_empty() && !layers.iter().any(|layer| layer.parts.iter().take(2).any(|part| is_taken(part))) {
        rules = rules.dequantize();
    }
    let directions = checkpoint.normalized_parts();
    let model_normalizes =
        slots.iter().any(|slot| as_weight_norm_part(&slot.path).is_some()) || leaves.contains("weight_g");
    if !directions.is_empty() && !model_normalizes && !directions.into_iter().any(is_taken) {
        rules = rules.weight_norm();
    }
    rules
}

/// The paths of the parameters that would take FP8 codes for weights, because nothing takes their scales.
///
/// Other codes are integers, which no load turns into floats.
pub(super) fn taking_codes<'a>(
    checkpoint: &Checkpoint,
    found: impl Iterator<Item = (&'a Slot, &'a Tensor)>,
    is_used: impl Fn(&str) -> bool,
) -> Vec<String> {
    let is_widened = |(slot, tensor): &(&Slot, &Tensor)| {
        tensor.dtype.is_float() && tensor.dtype.bits() == 8 && slot.dtype != tensor.dtype
    };
    let mut widened: Vec<_> = found.filter(is_widened).collect();
    if widened.is_empty() {
        return Vec::new();
    }
    let layers = checkpoint.quantized_layers();
    let (mut stranded, mut accompanied) = (HashSet::new(), HashSet::new());
    for parts in layers.iter().map(|layer| &layer.parts) {
        if parts.get(1).is_some_and(|scales| is_used(scales)) {
            accompanied.extend(parts.iter().map(String::as_str));
        } else {
            stranded.insert(parts[0].as_str());
        }
    }
    // The scales may be in another shard, and then only the folder's settings tell.
    let is_quantized = checkpoint.model.is_quantized();
    widened.retain(|(_, tensor)| {
        stranded.contains(tensor.name()) || (is_quantized && !accompanied.contains(tensor.name()))
    });
    widened.into_iter().map(|(slot, _)| slot.path.clone()).collect()
}
