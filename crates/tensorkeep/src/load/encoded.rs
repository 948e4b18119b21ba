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
    // Where the settings say that it is quantized, the rule is also the one to say why it can't be dequantized.
    let mut layers = checkpoint.quantized_layers();
    layers.retain(|layer| layer.is_known || checkpoint.model.is_quantized());
    let strays = if checkpoint.model.is_quantized() { checkpoint.stray_scales() } else { Vec::new() };
    // The first two parts are the codes and their scales.
    let parts: Vec<_> = layers.iter().flat_map(|layer| layer.parts.iter().take(2)).chain(&strays).collect();
    if !parts.is_empty() && !parts.into_iter().any(|part| is_taken(part)) {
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

/// The paths of the parameters that would take codes for weights, because nothing takes their scales.
pub(super) fn taking_codes<'a>(
    checkpoint: &Checkpoint,
    found: impl Iterator<Item = (&'a Slot, &'a Tensor)>,
    is_used: impl Fn(&str) -> bool,
) -> Vec<String> {
    // Other codes are integers, which no load turns into floats.
    let is_widened = |(slot, tensor): &(&Slot, &Tensor)| {
        tensor.dtype.is_float() && tensor.dtype.bits() == 8 && slot.dtype != tensor.dtype
    };
    let mut found: Vec<_> = found.collect();
    if !found.iter().any(is_widened) && checkpoint.tensors().iter().all(|tensor| is_used(tensor.name())) {
        return Vec::new();
    }
    let (layers, strays) = (checkpoint.quantized_layers(), checkpoint.stray_scales());
    let (mut stranded, mut accompanied) = (HashSet::new(), HashSet::new());
    for layer in &layers {
        match layer.parts.get(1) {
            Some(scales) if is_used(scales) => accompanied.extend(layer.parts.iter().map(String::as_str)),
            Some(_) => stranded.extend([layer.parts[0].clone()]),
            None => {}
        }
    }
    let unused_strays = strays.iter().filter(|stray| !is_used(stray));
    stranded.extend(unused_strays.map(|stray| [&stray[..stray.len() - leaf(stray).len()], "weight"].concat()));

    // The scales may also be in another shard, or a rule may have dropped them, or renamed the codes away from them.
    let original_layers = checkpoint.original().quantized_layers();
    let mut codes: HashSet<&str> = original_layers.iter().map(|layer| layer.parts[0].as_str()).collect();
    let uncomputed = checkpoint.changes().tensors.iter().filter(|change| !change.computed);
    let from_codes = uncomputed.filter(|change| change.sources.iter().any(|source| codes.contains(source.as_str())));
    let renamed: Vec<_> = from_codes.map(|change| change.name.as_str()).collect();
    codes.extend(renamed);

    found.retain(|pair @ (_, tensor)| {
        let name = tensor.name();
        stranded.contains(name) || (is_widened(pair) && codes.contains(name) && !accompanied.contains(name))
    });
    found.into_iter().map(|(slot, _)| slot.path.clone()).collect()
}
