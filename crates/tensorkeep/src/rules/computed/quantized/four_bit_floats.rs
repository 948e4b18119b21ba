//! NVFP4 and MXFP4: 4-bit floats in small groups.

use tensorkeep_core::{
    base::{Result, invalid},
    tensor::{
        Input, Tensor,
        formulas::{Packing, Scaling, unpack},
    },
};

use super::{layers::Layer, tables};

const NVFP4_GROUP: usize = 16;
const MXFP4_GROUP: usize = 32;

/// `codes` has the rows of the weight, and `scales` a value for each `group_len` of a row.
fn scaled(codes: &Tensor, scales: Tensor, group_len: usize) -> Result<Tensor> {
    let mut shape = codes.shape().to_vec();
    if let Some(columns) = shape.last_mut() {
        *columns *= codes.dtype().bits() / 4;
    }
    let values = unpack(Input::Streamed(codes.clone()), Packing::AlongRows, tables::e2m1()?, &shape)?;
    Scaling::new(scales, [1, group_len]).apply(values)
}

pub(super) fn nvfp4(layer: &Layer<'_>) -> Result<Tensor> {
    let of_the_whole = match layer.part("_scale_2") {
        Some(factor) => Scaling::uniform(factor.clone()),
        None => Scaling::uniform(layer.require("_global_scale")?.clone()).dividing(),
    };
    let scales = layer.scales()?;
    scaled(layer.codes, of_the_whole.apply(scales.clone())?.named(scales.name()), NVFP4_GROUP)
}

pub(super) fn mxfp4(layer: &Layer<'_>) -> Result<Tensor> {
    scaled(layer.codes, tables::scale_values(layer.scales()?)?, MXFP4_GROUP)
}

/// gpt-oss stores `[experts, out, groups, 16]`, and transformers computes with `[experts, in, out]`.
pub(super) fn mxfp4_experts(layer: &Layer<'_>) -> Result<Tensor> {
    let &[experts, rows, groups, 16] = layer.codes.shape() else {
        return Err(invalid!("{:?} is not the shape of MXFP4 experts", layer.codes.shape()));
    };
    let codes = layer.codes.clone().reshape([experts, rows, groups * MXFP4_GROUP / 2].into())?;
    scaled(&codes, tables::scale_values(layer.scales()?)?, MXFP4_GROUP)?.permute(&[0, 2, 1])
}
