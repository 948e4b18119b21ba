//! Large allocations that fail with an error, and that are quick to fill.
#![allow(unsafe_code)]

use alloc::vec::Vec;

use bytemuck::{Pod, allocation::try_zeroed_vec};

use super::error::{ErrorKind, Result};

/// `count` zeros, or an error where `vec!` would abort. Large allocations come untouched from the kernel.
pub(crate) fn zeroed<T: Pod>(count: usize) -> Result<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>());
    let allocate = |count| try_zeroed_vec(count).map_err(|()| ErrorKind::OutOfMemory { bytes }.into());
    #[cfg(all(feature = "std", target_os = "linux"))]
    if let Some(capacity) = huge_pages::capacity(bytes) {
        let mut words: Vec<T> = allocate(capacity / size_of::<T>())?;
        words.truncate(count);
        huge_pages::advise(bytemuck::cast_slice_mut(&mut words));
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
