//! Tensors given as byte ranges of one data section, as safetensors and burnpack give them.

use alloc::vec::Vec;

use tensorkeep_core::{
    base::{DType, Result, malformed, shape},
    io::Window,
    tensor::{Storage, Tensor},
};

/// A row-major tensor that must fill its range of `data` exactly.
pub(crate) fn tensor_at(data: &Window, (start, end): (u64, u64), dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let needed = shape::byte_len(dtype, shape)? as u64;
    if end.checked_sub(start) != Some(needed) {
        return Err(malformed!("{dtype} {shape:?} needs {needed} bytes, but lies at {start}..{end}"));
    }
    Tensor::dense(Storage::stored(data.slice(start, needed)?, None), dtype, shape.into())
}

/// A tensor that fills its range of `data` with elements of a type that we don't know.
pub(crate) fn unknown_at(data: &Window, (start, end): (u64, u64), type_name: &str, shape: &[usize]) -> Result<Tensor> {
    let len = end.checked_sub(start).ok_or_else(|| malformed!("its bytes end before they start, at {start}..{end}"))?;
    let bytes = Tensor::bytes_of(Storage::stored(data.slice(start, len)?, None))?;
    Tensor::of_unknown_type(type_name, bytes, shape.into())
}

pub(crate) fn check_disjoint<'a>(ranges: impl Iterator<Item = ((u64, u64), &'a str)>) -> Result<()> {
    let mut ranges: Vec<_> = ranges.filter(|((start, end), _)| start < end).collect();
    ranges.sort_unstable();
    match ranges.windows(2).find(|pair| pair[0].0.1 > pair[1].0.0) {
        Some(pair) => Err(malformed!("its bytes overlap those of `{}`", pair[0].1).at_tensor(pair[1].1)),
        None => Ok(()),
    }
}
