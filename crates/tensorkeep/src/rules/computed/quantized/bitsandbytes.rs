//! bitsandbytes: NF4 and FP4, whose groups run on across rows, and LLM.int8.

use serde::Deserialize;
use tensorkeep_core::{
    base::{DType, Result, invalid, shape, unsupported},
    tensor::{
        Input, Tensor, TensorData,
        formulas::{Packing, Scaling, unpack},
    },
};

use super::{
    layers::{FP4_STATE, Layer, NF4_STATE},
    tables,
};
use crate::model::float_type;

/// The JSON that a 4-bit layer keeps in a tensor of bytes.
#[derive(Deserialize)]
struct State {
    shape: Vec<usize>,
    dtype: serde_json::Value,
    blocksize: usize,
    nested_blocksize: Option<usize>,
    #[serde(default)]
    nested_offset: f32,
}

pub(super) fn state_part(layer: &Layer<'_>) -> Result<Tensor> {
    layer.part(FP4_STATE).map_or_else(|| layer.require(NF4_STATE), Ok).cloned()
}

/// Also gives the type that the weight had.
pub(super) fn four_bits(layer: &Layer<'_>, state: &TensorData) -> Result<(Tensor, Option<DType>)> {
    let state: State = serde_json::from_slice(state.as_bytes())
        .map_err(|error| invalid!("its `quant_state` can't be read: {error}"))?;
    let count = shape::byte_len(DType::U8, &state.shape)?;
    let bytes = Input::Streamed(flat(layer.codes)?);
    let codes = unpack(bytes, Packing::AlongRowsHighFirst, layer.require(".quant_map")?.clone(), &[count])?;
    let weight = Scaling::new(scales(layer, &state)?, [1, state.blocksize]).apply(codes)?;
    Ok((weight.reshape(state.shape.into())?, float_type(&state.dtype).ok()))
}

/// Double quantization stores the scales as bytes, with a table, scales and an offset of their own.
fn scales(layer: &Layer<'_>, state: &State) -> Result<Tensor> {
    let stored = layer.scales()?;
    let Some(group_len) = state.nested_blocksize else {
        if !stored.dtype().is_float() {
            return Err(invalid!("it is quantized, but the `quant_state` doesn't say how").at_tensor(stored.name()));
        }
        return Ok(stored.clone());
    };
    let codes = tables::look_up(&flat(stored)?, layer.require(".nested_quant_map")?.clone())?;
    let centred = Scaling::new(layer.require(".nested_absmax")?.clone(), [1, group_len]).apply(codes)?;
    let shift = Scaling::uniform(tables::constant(1.0)?).biases(Some(tables::constant(state.nested_offset)?));
    Ok(shift.apply(centred)?.named(stored.name()))
}

fn flat(tensor: &Tensor) -> Result<Tensor> {
    tensor.clone().reshape([tensor.element_count()].into())
}

/// The part that says how int8 codes are ordered. The oldest files have none, and are in rows.
pub(super) fn format_part(layer: &Layer<'_>) -> Option<Tensor> {
    layer.part("weight_format").cloned()
}

pub(super) fn eight_bits(layer: &Layer<'_>, format: Option<&TensorData>) -> Result<Tensor> {
    const LARGEST_CODE: f32 = 127.0;
    if format.is_some_and(|format| format.as_bytes().iter().any(|&byte| byte != 0)) {
        return Err(unsupported!("its `weight_format` is a GPU's tiled order; load and save it with bitsandbytes"));
    }
    let largest = layer.scales()?;
    let scales = Scaling::uniform(tables::constant(LARGEST_CODE)?).dividing().apply(largest.clone())?;
    Scaling::new(scales.named(largest.name()), [1, usize::MAX]).apply(tables::signed_bytes(layer.codes)?)
}
