//! Memory for tensor values, aligned so that it can become a framework's `Vec` without a copy.

use alloc::{sync::Arc, vec::Vec};

use bytemuck::{cast_slice, cast_slice_mut};

use crate::base::{DType, Result, memory::untouched};

/// Bytes in a `Vec` of the elements' alignment, or borrowed for good from another owner.
#[allow(unreachable_pub, reason = "named by the sealed half of `Element`")]
pub enum Buffer {
    Align1(Vec<u8>),
    Align2(Vec<u16>),
    Align4(Vec<u32>),
    Align8(Vec<u64>),
    Shared(Arc<dyn AsRef<[u8]> + Send + Sync>),
}

impl Buffer {
    /// An owned buffer for `len` bytes of `dtype` values. Its pages are not yet faulted in.
    pub fn zeroed(dtype: DType, len: usize) -> Result<Self> {
        Ok(match dtype.component().width() {
            1 => Self::Align1(untouched(len)?),
            2 => Self::Align2(untouched(len / 2)?),
            4 => Self::Align4(untouched(len / 4)?),
            _ => Self::Align8(untouched(len / 8)?),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Align1(words) => words,
            Self::Align2(words) => cast_slice(words),
            Self::Align4(words) => cast_slice(words),
            Self::Align8(words) => cast_slice(words),
            Self::Shared(owner) => (**owner).as_ref(),
        }
    }

    /// The bytes of an owned buffer; none of a shared one.
    pub fn owned_bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Align1(words) => words,
            Self::Align2(words) => cast_slice_mut(words),
            Self::Align4(words) => cast_slice_mut(words),
            Self::Align8(words) => cast_slice_mut(words),
            Self::Shared(_) => &mut [],
        }
    }
}
