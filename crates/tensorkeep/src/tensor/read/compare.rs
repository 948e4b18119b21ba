//! Reading two tensors side by side.

use alloc::{borrow::ToOwned, vec::Vec};

use super::{stream::stream, tally::Coverage};
use crate::{
    base::{Error, Result},
    tensor::Tensor,
};

/// Small enough that a block is always one chunk of the stream.
const BLOCK_BYTES: usize = 2 << 20;

/// Why a comparison ended early.
enum Stop {
    Asked,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Shows `carry_on` each pair of blocks of two tensors of one type and size, until it says `false`.
///
/// Returns whether it saw them all without saying so.
pub(crate) fn side_by_side(
    first: &Tensor,
    second: &Tensor,
    mut carry_on: impl FnMut(&[u8], &[u8]) -> bool,
) -> Result<bool> {
    // The blocks take turns in one stream, which then reads ahead in both tensors.
    let (first_blocks, second_blocks) = (blocks(first)?, blocks(second)?);
    let in_turns: Vec<&Tensor> = first_blocks.iter().zip(&second_blocks).flat_map(<[_; 2]>::from).collect();

    let mut block_of_first = Vec::new();
    let outcome = stream(&in_turns, Coverage::ViewedBytes, |chunk| {
        let is_of_first = chunk.index % 2 == 0;
        if is_of_first {
            chunk.bytes.clone_into(&mut block_of_first);
        } else if !carry_on(&block_of_first, chunk.bytes) {
            return Err(Stop::Asked);
        }
        Ok(())
    });
    match outcome {
        Ok(_) => Ok(true),
        Err(Stop::Asked) => Ok(false),
        Err(Stop::Failed(error)) => Err(error),
    }
}

/// The tensor's row-major values, cut into blocks that keep its name for errors.
fn blocks(tensor: &Tensor) -> Result<Vec<Tensor>> {
    let elements = tensor.unpacked().clone().named(tensor.name.clone());
    let count = elements.element_count();
    let flat = elements.reshape([count].into())?;
    let block_len = BLOCK_BYTES / tensor.dtype.width();
    (0..count).step_by(block_len).map(|start| flat.slice(0, start..count.min(start + block_len))).collect()
}

/// Whether two tensors have the same type, shape and bits.
pub(crate) fn same_bits(first: &Tensor, second: &Tensor) -> Result<bool> {
    if first.dtype != second.dtype || first.shape != second.shape {
        return Ok(false);
    }
    let identity = first.exact_identity();
    if identity.is_some() && identity == second.exact_identity() {
        return Ok(true);
    }
    side_by_side(first, second, |first, second| first == second)
}
