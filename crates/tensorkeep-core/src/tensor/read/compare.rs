//! Whether two tensors have the same bits.

use super::{stream::side_by_side, tally::Coverage};
use crate::{
    base::{Error, Result},
    tensor::Tensor,
};

/// Why a comparison ended early.
enum Stop {
    Different,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Whether two tensors have the same type, shape and bits. It reads no further than their first difference.
pub fn same_bits(first: &Tensor, second: &Tensor) -> Result<bool> {
    if first.dtype != second.dtype || first.shape != second.shape {
        return Ok(false);
    }
    if first.is_same_view_as(second) {
        return Ok(true);
    }
    let compare = |_: &_, [first, second]: [&[u8]; 2]| if first == second { Ok(()) } else { Err(Stop::Different) };
    match side_by_side(&[[first, second]], Coverage::ViewedBytes, compare) {
        Ok(_) => Ok(true),
        Err(Stop::Different) => Ok(false),
        Err(Stop::Failed(error)) => Err(error),
    }
}

impl Tensor {
    /// Whether both are the same elements of one storage, and so are equal without being read.
    #[doc(hidden)]
    pub fn is_same_view_as(&self, other: &Self) -> bool {
        let identity = self.exact_identity();
        identity.is_some() && identity == other.exact_identity()
    }
}
