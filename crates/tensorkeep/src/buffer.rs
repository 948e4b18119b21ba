//! Memory for tensor values, aligned so that it can become a framework's `Vec` without a copy.
#![allow(unsafe_code)]

use alloc::{sync::Arc, vec::Vec};

use bytemuck::{Pod, allocation::try_zeroed_vec, cast_slice, cast_slice_mut};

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
    let allocate = |count| try_zeroed_vec(count).map_err(|()| ErrorKind::OutOfMemory { bytes }.into());
    #[cfg(all(feature = "std", target_os = "linux"))]
    if let Some(capacity) = huge_pages::capacity(bytes) {
        let mut words: Vec<T> = allocate(capacity / size_of::<T>())?;
        words.truncate(count);
        huge_pages::advise(cast_slice_mut(&mut words));
        return Ok(words);
    }
    allocate(count)
}

/// Faulting in 4 KiB pages costs more than the copy that fills them. All of this is advice, and harmless if ignored.
#[cfg(all(feature = "std", target_os = "linux"))]
mod huge_pages {
    const HUGE_PAGE: usize = 2 << 20;
    /// Room for the allocator's own header.
    const HEADER: usize = 64;
    /// Since Linux 6.1, and not yet named for every C library.
    const MADV_COLLAPSE: libc::c_int = 25;

    /// The capacity that makes the allocator map a whole number of huge pages, which the kernel then aligns to them.
    /// What is spare is never touched, so it costs only addresses.
    pub(super) fn capacity(bytes: usize) -> Option<usize> {
        Some(bytes.checked_add(HEADER).filter(|_| bytes >= HUGE_PAGE)?.checked_next_multiple_of(HUGE_PAGE)? - HEADER)
    }

    pub(super) fn advise(bytes: &mut [u8]) {
        let lead = bytes.as_ptr().addr() % rustix::param::page_size();
        let start = bytes.as_mut_ptr().wrapping_sub(lead);
        // SAFETY: every page in both ranges holds part of `bytes`, so it is mapped, and neither advice changes content.
        unsafe {
            libc::madvise(start.cast(), lead + bytes.len(), libc::MADV_HUGEPAGE);
            // The header has already put a small page where the first huge one would go.
            if start.addr().is_multiple_of(HUGE_PAGE) {
                libc::madvise(start.cast(), HUGE_PAGE, MADV_COLLAPSE);
            }
        }
    }
}
