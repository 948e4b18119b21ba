//! Checked arithmetic on shapes.

use crate::base::{Axes, DType, Result, malformed};

/// The most axes that PyTorch and NumPy allow.
pub const MAX_RANK: usize = 64;

/// The length of an axis as a file gives it.
pub fn axis(len: u64) -> Result<usize> {
    usize::try_from(len).map_err(|_| malformed!("an axis of length {len} is impossibly large"))
}

/// The size of a tensor's values. A shape that passes can be multiplied out freely, in any element type.
pub fn byte_len(dtype: DType, shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_RANK {
        return Err(malformed!("a tensor has {} axes, and the maximum is {MAX_RANK}", shape.len()));
    }
    // Empty axes count as one, because strides multiply the others regardless.
    let bound = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1)));
    let fits = bound.and_then(|count| (count as u64).checked_mul(DType::C128.bits() as u64));
    let bits = fits.map(|_| shape.iter().product::<usize>() as u64 * dtype.bits() as u64);
    match bits.and_then(|bits| Some((usize::try_from(bits / 8).ok()?, bits % 8))) {
        Some((bytes, 0)) => Ok(bytes),
        Some(_) => Err(malformed!("{dtype} values of shape {shape:?} don't fill whole bytes")),
        None => Err(malformed!("the shape {shape:?} is impossibly large")),
    }
}

/// The strides, in bytes, of row-major elements of `width` bytes.
pub fn row_major(shape: &[usize], width: usize) -> Axes<u64> {
    let mut strides: Axes<u64> = shape.iter().map(|_| 0).collect();
    let mut stride = width as u64;
    for (slot, &len) in strides.iter_mut().zip(shape).rev() {
        *slot = stride;
        stride *= len.max(1) as u64;
    }
    strides
}

/// Whether the elements lie in row-major order with no gaps.
pub fn is_dense(shape: &[usize], strides: &[u64], width: usize) -> bool {
    let mut expected = width as u64;
    shape.iter().zip(strides).rev().all(|(&len, &stride)| {
        let in_step = len <= 1 || stride == expected;
        expected *= len as u64;
        in_step
    })
}

/// The bytes from the start of the first element to the end of the last, or `u64::MAX` if that overflows.
pub fn span(shape: &[usize], strides: &[u64], width: usize) -> u64 {
    if shape.contains(&0) {
        return 0;
    }
    let reaches = shape.iter().zip(strides).map(|(&len, &stride)| stride.saturating_mul(len as u64 - 1));
    reaches.fold(width as u64, u64::saturating_add)
}

/// How many bytes in the element at `index` lies.
pub fn offset(index: &[usize], strides: &[u64]) -> u64 {
    index.iter().zip(strides).map(|(&index, stride)| index as u64 * stride).sum()
}

/// The per-axis `values` with their axes in the given `order`.
pub fn permuted<T: Copy>(values: &[T], order: &[usize]) -> Axes<T> {
    order.iter().map(|&axis| values[axis]).collect()
}
