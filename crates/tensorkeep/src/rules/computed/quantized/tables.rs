//! What codes stand for.

use tensorkeep_core::{
    base::{DType, Result},
    tensor::{
        Input, Tensor, TensorData,
        formulas::{Packing, unpack},
    },
};

/// The table in which each code of so many bits stands for `value(code)`.
pub(super) fn table(bits: usize, value: impl Fn(u8) -> f32) -> Result<Tensor> {
    let values: Vec<_> = (0..=u8::MAX).take(1 << bits).map(value).collect();
    Ok(TensorData::from_vec(values, [1 << bits])?.into())
}

pub(super) fn constant(value: f32) -> Result<Tensor> {
    Ok(TensorData::from_vec(vec![value], [1])?.into())
}

/// 4-bit floats: a sign, two bits of exponent and one of mantissa.
pub(super) fn e2m1() -> Result<Tensor> {
    const MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    table(4, |code| if code < 8 { MAGNITUDES[usize::from(code)] } else { -MAGNITUDES[usize::from(code - 8)] })
}

/// A tensor of bytes, with each looked up in a table of 256.
pub(super) fn look_up(bytes: &Tensor, table: Tensor) -> Result<Tensor> {
    unpack(Input::Streamed(bytes.clone()), Packing::AlongRows, table, bytes.shape())
}

/// Signed bytes as floats. A table is faster than the general cast.
pub(super) fn signed_bytes(bytes: &Tensor) -> Result<Tensor> {
    look_up(bytes, table(8, |code| f32::from(code.cast_signed()))?)
}

/// Scales as numbers. Those that are stored as plain bytes are powers of two.
pub(super) fn scale_values(scales: &Tensor) -> Result<Tensor> {
    floats_in_bytes(scales, DType::F8E8M0)
}

/// A tensor of the 8-bit float type `dtype`, which may be stored as plain bytes.
pub(super) fn floats_in_bytes(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() != DType::U8 {
        return Ok(tensor.clone());
    }
    let every_byte: Vec<u8> = (0..=u8::MAX).collect();
    let values = TensorData::from_bytes(&every_byte, dtype, [every_byte.len()])?;
    Ok(look_up(tensor, values.into())?.named(tensor.name()))
}
