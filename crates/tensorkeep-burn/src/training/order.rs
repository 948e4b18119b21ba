//! Which weights an optimizer's numbered parameters are.
//!
//! A group lists its parameters in the model's order, as a `state_dict()` does, but leaves out buffers and those of
//! other groups. So its shapes are a subsequence of the weights', and they settle it if there is only one such.

use std::collections::HashSet;

use tensorkeep::{Checkpoint, Error, Format, Result, Tensor};

/// The name of each parameter of a group, from its shape. One without state has no shape, and its name is a guess.
pub(super) fn names<'a>(weights: &'a Checkpoint, shapes: &[Option<&[usize]>]) -> Result<Vec<&'a str>> {
    if !matches!(weights.format(), Some(Format::PyTorchZip | Format::PyTorchLegacy)) {
        return Err(unknown("only PyTorch's own files keep the order of a model's weights"));
    }
    let candidates = candidates(weights);
    let earliest = first_fits(candidates.iter().copied(), shapes.iter().copied());
    let latest = first_fits(candidates.iter().rev().copied(), shapes.iter().rev().copied());
    let (Some(earliest), Some(latest)) = (earliest, latest) else {
        return Err(unknown("their shapes are not in the order of the weights"));
    };
    for ((early, late), shape) in earliest.iter().zip(latest.iter().rev()).zip(shapes) {
        if early != late && shape.is_some() {
            return Err(unknown(&format!("one could be `{early}` or `{late}`")));
        }
    }
    Ok(earliest)
}

/// The weights that can be parameters. `parameters()` gives a tied one once, at its first place.
fn candidates(weights: &Checkpoint) -> Vec<&Tensor> {
    let ties = weights.ties();
    let repeats: HashSet<&str> = ties.iter().flat_map(|names| &names[1..]).copied().collect();
    let is_candidate = |tensor: &&Tensor| {
        let is_statistic = matches!(tensor.name().rsplit('.').next(), Some("running_mean" | "running_var"));
        tensor.dtype().is_float() && !is_statistic && !repeats.contains(tensor.name())
    };
    weights.tensors().iter().filter(is_candidate).collect()
}

/// For each shape in turn, the next candidate that has it.
fn first_fits<'a, 's>(
    mut candidates: impl Iterator<Item = &'a Tensor>,
    shapes: impl Iterator<Item = Option<&'s [usize]>>,
) -> Option<Vec<&'a str>> {
    shapes
        .map(|shape| candidates.find(|tensor| shape.is_none_or(|shape| tensor.shape() == shape)).map(Tensor::name))
        .collect()
}

pub(super) fn unknown(reason: &str) -> Error {
    Error::custom(format!(
        "the optimizer numbers its parameters, and {reason}; name them with `TorchAdam::named`, or give PyTorch's \
         optimizer `named_parameters()`"
    ))
}
