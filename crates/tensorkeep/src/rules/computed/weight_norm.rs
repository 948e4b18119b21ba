//! Folding PyTorch's weight and spectral normalization into plain weights.

use tensorkeep_core::{
    base::{Result, invalid},
    tensor::{
        Tensor,
        formulas::{divide_by_singular_value, with_lengths},
    },
};

use super::tensors::{Made, Tensors};
use crate::checkpoint::Checkpoint;

/// A weight that is stored as several tensors.
struct Normalized<'a> {
    weight: String,
    /// The tensor that has the weight's shape.
    direction: &'a Tensor,
    kind: Kind,
}

/// The names of the other tensors.
enum Kind {
    Weight { lengths: String },
    Spectral { u: String, v: String },
}

/// The weight of which `tensor` is the direction, in the spelling of either of PyTorch's two implementations.
fn recognise<'a>(tensor: &'a Tensor, tensors: &Tensors<'a>) -> Option<Normalized<'a>> {
    let name = tensor.name();
    let found = |weight: String, kind| Some(Normalized { weight, direction: tensor, kind });
    let has = |name: &str| tensors.get(name).is_some();

    if let Some((layer, rest)) = name.rsplit_once("parametrizations.") {
        let (field, leaf) = rest.split_once('.')?;
        let (weight, inside) = (format!("{layer}{field}"), format!("{layer}parametrizations.{field}."));
        let (u, v) = (format!("{inside}0._u"), format!("{inside}0._v"));
        return match leaf {
            "original1" => found(weight, Kind::Weight { lengths: format!("{inside}original0") }),
            "original" if has(&u) || has(&v) => found(weight, Kind::Spectral { u, v }),
            _ => None,
        };
    }
    if let Some(weight) = name.strip_suffix("_orig") {
        // Pruning has `_orig` too, but no vectors.
        let (u, v) = (format!("{weight}_u"), format!("{weight}_v"));
        return if has(&u) || has(&v) { found(weight.into(), Kind::Spectral { u, v }) } else { None };
    }
    let weight = name.strip_suffix("_v").filter(|weight| !has(&format!("{weight}_orig")))?;
    let lengths = format!("{weight}_g");
    // A model's own `w_g` and `w_v` are a gate and a value, of one shape.
    let is_pair = tensors.get(&lengths).is_some_and(|lengths| kept_axis(lengths, tensor).is_ok());
    let is_plainly_named = weight.rsplit('.').next() == Some("weight");
    if is_pair || is_plainly_named { found(weight.into(), Kind::Weight { lengths }) } else { None }
}

/// The axis that has a length for each of its slices, which the lengths' shape shows.
fn kept_axis(lengths: &Tensor, direction: &Tensor) -> Result<Option<usize>> {
    let long_axes: Vec<_> = (0..lengths.shape().len()).filter(|&axis| lengths.shape()[axis] != 1).collect();
    let has_same_rank = lengths.shape().len() == direction.shape().len();
    match long_axes[..] {
        [] => Ok(None),
        [axis] if has_same_rank && lengths.shape()[axis] == direction.shape()[axis] => Ok(Some(axis)),
        _ => {
            let misfit = invalid!("{:?} can't be the lengths of {:?}", lengths.shape(), direction.shape());
            Err(misfit.at_tensor(lengths.name()))
        }
    }
}

pub(in crate::rules) fn fold_norms(tensors: &Tensors<'_>) -> Result<Vec<Made>> {
    let mut made = Vec::new();
    for Normalized { weight, direction, kind } in tensors.all.iter().filter_map(|tensor| recognise(tensor, tensors)) {
        let (folded, parts) = match kind {
            Kind::Weight { lengths } => {
                let lengths = tensors.require(&lengths, direction)?;
                let axis = kept_axis(lengths, direction)?;
                (with_lengths(direction.clone(), axis, lengths.clone())?, vec![direction, lengths])
            }
            Kind::Spectral { u, v } => {
                let (u, v) = (tensors.require(&u, direction)?, tensors.require(&v, direction)?);
                (divide_by_singular_value(direction.clone(), u.clone(), v.clone())?, vec![direction, u, v])
            }
        };
        made.push(Made::new(&weight, folded.cast(direction.dtype())?, &parts));
    }
    Ok(made)
}

impl Checkpoint {
    /// The name of one part of each weight that is stored normalized.
    pub(crate) fn normalized_parts(&self) -> Vec<&str> {
        let tensors = Tensors::of(self);
        self.tensors().iter().filter(|tensor| recognise(tensor, &tensors).is_some()).map(Tensor::name).collect()
    }
}
