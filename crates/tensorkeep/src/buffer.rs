//! Memory for tensor values, aligned so that it can become a framework's `Vec` without a copy.
#![allow(unsafe_code)]

use alloc::{sync::Arc, vec::Vec};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::{
    dtype::DType,
    error::{ErrorKind, Result},
};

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
    /// An owned buffer for `len` bytes of `dtype` values.
    pub(crate) fn zeroed(dtype: DType, len: usize) -> Result<Self> {
        Ok(match dtype.component().width() {
            1 => Self::Align1(zeroed(len)?),
            2 => Self::Align2(zeroed(len / 2)?),
            4 => Self::Align4(zeroed(len / 4)?),
            _ => Self::Align8(zeroed(len / 8)?),
        })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Align1(words) => words,
            Self::Align2(words) => cast_slice(words),
            Self::Align4(words) => cast_slice(words),
            Self::Align8(words) => cast_slice(words),
            Self::Shared(owner) => (**owner).as_ref(),
        }
    }

    /// The bytes of an owned buffer; none of a shared one.
    pub(crate) fn owned_bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Align1(words) => words,
            Self::Align2(words) => cast_slice_mut(words),
            Self::Align4(words) => cast_slice_mut(words),
            Self::Align8(words) => cast_slice_mut(words),
            Self::Shared(_) => &mut [],
        }
    }
}

/// `count` zeros, or an error where `vec!` would abort. Large allocations come untouched from the kernel.
pub(crate) fn zeroed<T: Pod>(count: usize) -> Result<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>());
    #[allow(unused_mut, reason = "only Linux takes advice")]
    let mut words = bytemuck::allocation::try_zeroed_vec(count).map_err(|()| ErrorKind::OutOfMemory { bytes })?;
    #[cfg(all(feature = "std", target_os = "linux"))]
    advise_huge_pages(cast_slice_mut(&mut words));
    Ok(words)
}

/// Faulting in 4 KiB pages costs more than the copy that fills them.
#[cfg(all(feature = "std", target_os = "linux"))]
fn advise_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes.len() < HUGE_PAGE {
        return;
    }
    // Rounding outwards lets the kernel merge neighbouring allocations, so that huge pages can straddle them.
    let lead = bytes.as_ptr().addr() % rustix::param::page_size();
    let start = bytes.as_mut_ptr().wrapping_sub(lead).cast();
    // SAFETY: every page in the range holds part of `bytes`, so it is mapped, and this advice changes no content.
    let _refusal_costs_only_time =
        unsafe { rustix::mm::madvise(start, lead + bytes.len(), rustix::mm::Advice::LinuxHugepage) };
}
