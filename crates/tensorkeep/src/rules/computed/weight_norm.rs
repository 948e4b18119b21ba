//! Folding PyTorch's weight and spectral normalization into plain weights, and unfolding it again.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{DType, Result, invalid, unsupported},
    tensor::{
        Tensor, TensorData,
        formulas::{divide_by_singular_value, with_lengths},
        read::same_bits,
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
            let misfit = invalid!("{:?} can't be the norms of {:?}", lengths.shape(), direction.shape());
            Err(misfit.at_tensor(lengths.name()))
        }
    }
}

impl<'a> Normalized<'a> {
    /// The plain weight, and the tensors that it is made from.
    fn fold(&self, tensors: &Tensors<'a>) -> Result<(Tensor, Vec<&'a Tensor>)> {
        let direction = self.direction;
        let (folded, parts) = match &self.kind {
            Kind::Weight { lengths } => {
                let lengths = tensors.require(lengths, direction)?;
                let axis = kept_axis(lengths, direction)?;
                (with_lengths(direction.clone(), axis, lengths.clone())?, vec![direction, lengths])
            }
            Kind::Spectral { u, v } => {
                let (u, v) = (tensors.require(u, direction)?, tensors.require(v, direction)?);
                (divide_by_singular_value(direction.clone(), u.clone(), v.clone())?, vec![direction, u, v])
            }
        };
        Ok((folded.cast(direction.dtype())?, parts))
    }

    /// Parts that fold to `weight`: the stored ones if they still do, or else the weight itself and its lengths.
    fn unfold(&self, tensors: &Tensors<'a>, weight: &Tensor) -> Result<Vec<Tensor>> {
        let (folded, parts) = self.fold(tensors)?;
        if weight.shape() != folded.shape() {
            let misfit = invalid!("it is {:?}, and was normalized as {:?}", weight.shape(), folded.shape());
            return Err(misfit.at_tensor(&self.weight));
        }
        if same_bits(&folded, weight)? {
            return Ok(parts.into_iter().cloned().collect());
        }
        let Kind::Weight { lengths } = &self.kind else {
            let refusal = unsupported!(
                "it has changed, and spectral normalization would scale it again; apply `weight_norm` before making \
                 the record, to export plain weights"
            );
            return Err(refusal.at_tensor(&self.weight));
        };
        let (direction, lengths) = (self.direction, tensors.require(lengths, self.direction)?);
        let (new_direction, new_lengths) = direction_and_lengths(weight, kept_axis(lengths, direction)?)?;
        let like = |part: &Tensor, values: Vec<f64>| {
            let values = Tensor::from(TensorData::from_vec(values, part.shape())?).cast(part.dtype())?;
            Ok(Made::new(part.name(), values, &[part]).tensor)
        };
        [like(direction, new_direction), like(lengths, new_lengths)].into_iter().collect()
    }
}

/// The values of `weight`, and the length of each of its slices along `axis`. No axis means all as one.
fn direction_and_lengths(weight: &Tensor, axis: Option<usize>) -> Result<(Vec<f64>, Vec<f64>)> {
    let mut values: Vec<f64> = weight.clone().cast(DType::F64)?.read()?.into_vec()?;
    let (slices, run) = match axis {
        Some(axis) => (weight.shape()[axis], weight.shape()[axis + 1..].iter().product()),
        None => (1, values.len()),
    };
    let slice_of = |place: usize| place / run % slices;
    let mut squares = vec![0.0; slices];
    for (place, value) in values.iter().enumerate() {
        squares[slice_of(place)] += value * value;
    }
    // PyTorch divides by the direction's length, so a slice of zeros needs some other direction.
    for (place, value) in values.iter_mut().enumerate() {
        if squares[slice_of(place)] == 0.0 {
            *value = 1.0;
        }
    }
    Ok((values, squares.into_iter().map(f64::sqrt).collect()))
}

pub(in crate::rules) fn fold_norms(tensors: &Tensors<'_>) -> Result<Vec<Made>> {
    let mut made = Vec::new();
    for normalized in tensors.all.iter().filter_map(|tensor| recognise(tensor, tensors)) {
        let (folded, parts) = normalized.fold(tensors)?;
        made.push(Made::new(&normalized.weight, folded, &parts));
    }
    Ok(made)
}

impl Checkpoint {
    /// The name of one part of each weight that is stored normalized.
    pub(crate) fn normalized_parts(&self) -> Vec<&str> {
        let tensors = Tensors::of(self);
        self.tensors().iter().filter(|tensor| recognise(tensor, &tensors).is_some()).map(Tensor::name).collect()
    }

    /// `folded`, with each weight that this checkpoint stores normalized in such parts again. It reads those weights.
    pub(crate) fn unfold_norms(&self, folded: &Self) -> Result<Self> {
        let tensors = Tensors::of(self);
        let normalized = self.tensors().iter().filter_map(|tensor| recognise(tensor, &tensors));
        let by_weight: HashMap<_, _> = normalized.map(|normalized| (normalized.weight.clone(), normalized)).collect();
        let mut result = folded.emptied();
        for tensor in folded.tensors() {
            let parts = match by_weight.get(tensor.name()) {
                Some(normalized) => normalized.unfold(&tensors, tensor)?,
                None => vec![tensor.clone()],
            };
            parts.into_iter().try_for_each(|part| result.push(part))?;
        }
        Ok(result)
    }
}
