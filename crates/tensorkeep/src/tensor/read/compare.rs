//! Reading two tensors side by side.

use alloc::{borrow::ToOwned, vec::Vec};

use super::{
    stream::{Chunk, stream},
    tally::Coverage,
};
use crate::{
    base::{Error, Result},
    tensor::Tensor,
};

/// Small enough that a block is always one chunk of the stream.
const BLOCK_BYTES: usize = 2 << 20;

/// Shows `compare` each pair of blocks of two tensors of one type and size, until it says `false`. Returns its last word.
pub(crate) fn side_by_side(
    first: &Tensor,
    second: &Tensor,
    mut compare: impl FnMut(&[u8], &[u8]) -> bool,
) -> Result<bool> {
    let (count, step) = (first.unpacked().element_count(), BLOCK_BYTES / first.dtype.width());
    let flat = |tensor: &Tensor| tensor.unpacked().clone().named(tensor.name.clone()).reshape([count].into());
    let sides = [flat(first)?, flat(second)?];
    let block = |start: usize| sides.iter().map(move |side| side.slice(0, start..count.min(start + step)));
    let blocks = (0..count).step_by(step).flat_map(block).collect::<Result<Vec<_>>>()?;

    let mut held = Vec::new();
    let streamed =
        stream(&blocks.iter().collect::<Vec<_>>(), Coverage::ViewedBytes, |Chunk { index, bytes, .. }| {
            if index % 2 == 0 {
                bytes.clone_into(&mut held);
            }
            if index % 2 == 0 || compare(&held, bytes) { Ok(()) } else { Err(None::<Error>) }
        });
    streamed.map_or_else(|stopped| stopped.map_or(Ok(false), Err), |_| Ok(true))
}

/// Whether two tensors have the same type, shape and bits.
pub(crate) fn same_bits(first: &Tensor, second: &Tensor) -> Result<bool> {
    let is_one = first.exact_identity().is_some_and(|identity| Some(identity) == second.exact_identity());
    Ok(first.dtype == second.dtype
        && first.shape == second.shape
        && (is_one || side_by_side(first, second, |a, b| a == b)?))
}
