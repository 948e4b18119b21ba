//! NVFP4 and MXFP4: 4-bit floats in small groups.

use tensorkeep_core::{
    base::{Result, invalid},
    tensor::{
        Input, Tensor,
        formulas::{Packing, Scaling, unpack},
    },
};

use super::{layers::Layer, tables};

pub(super) const NVFP4_GROUP: usize = 16;
const MXFP4_GROUP: usize = 32;

/// `codes` has the rows of the weight, and `scales` a value for each `group_len` of a row.
fn scaled(codes: &Tensor, scales: Tensor, group_len: usize, packing: Packing) -> Result<Tensor> {
    let mut shape = codes.shape().to_vec();
    if let Some(columns) = shape.last_mut() {
        *columns *= codes.dtype().bits() / 4;
    }
    let values = unpack(Input::Streamed(codes.clone()), packing, tables::e2m1()?, &shape)?;
    Scaling::new(scales, [1, group_len]).apply(values)
}

pub(super) fn nvfp4(layer: &Layer<'_>) -> Result<Tensor> {
    const TRANSPOSED: [usize; 3] = [0, 2, 1];
    let (codes, scales) = (layer.codes, layer.scales()?.clone());
    // Llama 4's and gpt-oss's fused experts are `[experts, in, out]`, and their groups run down the inputs.
    if matches!((codes.shape(), scales.shape()), ([_, _, outputs], [_, _, scaled]) if outputs == scaled) {
        let (codes, scales) = (codes.clone().permute(&TRANSPOSED)?, scales.permute(&TRANSPOSED)?);
        return nvfp4_of(layer, &codes, scales, Packing::AlongRows)?.permute(&TRANSPOSED);
    }
    nvfp4_of(layer, codes, scales, Packing::AlongRows)
}

/// The layer's weight, given its `codes` and the `scales` of its groups, both in the weight's order.
pub(super) fn nvfp4_of(layer: &Layer<'_>, codes: &Tensor, scales: Tensor, packing: Packing) -> Result<Tensor> {
    if !scales.dtype().is_float() {
        return Err(invalid!("NVFP4's scales are FP8, and this is {}", scales.dtype()).at_tensor(scales.name()));
    }
    let (of_the_whole, count) = match layer.part("_scale_2") {
        Some(factor) => (Scaling::uniform(factor.clone()), factor.element_count()),
        None => {
            let divisor = layer.require("_global_scale")?;
            (Scaling::uniform(divisor.clone()).dividing(), divisor.element_count())
        }
    };
    // Fused experts may share one, or have one each.
    let (name, len) = (scales.name.clone(), scales.element_count());
    let scales = if count == 1 { scales.reshape([len].into())? } else { scales };
    scaled(codes, of_the_whole.apply(scales)?.named(name), NVFP4_GROUP, packing)
}

pub(super) fn mxfp4(layer: &Layer<'_>) -> Result<Tensor> {
    scaled(layer.codes, tables::scale_values(layer.scales()?)?, MXFP4_GROUP, Packing::AlongRows)
}

/// gpt-oss stores `[experts, out, groups, 16]`, and transformers computes with `[experts, in, out]`.
pub(super) fn mxfp4_experts(layer: &Layer<'_>) -> Result<Tensor> {
    let &[experts, rows, groups, 16] = layer.codes.shape() else {
        return Err(invalid!("{:?} is not the shape of MXFP4 experts", layer.codes.shape()));
    };
    let codes = layer.codes.clone().reshape([experts, rows, groups * MXFP4_GROUP / 2].into())?;
    scaled(&codes, tables::scale_values(layer.scales()?)?, MXFP4_GROUP, Packing::AlongRows)?.permute(&[0, 2, 1])
}
