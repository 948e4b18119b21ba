//! Large allocations that fail with an error, and that are quick to fill.
#![allow(unsafe_code)]

use alloc::vec::Vec;

use bytemuck::{Pod, allocation::try_zeroed_vec};

use super::error::{ErrorKind, Result};

/// `count` zeros, or an error where `vec!` would abort. It is for memory that is about to be filled.
pub fn zeroed<T: Pod>(count: usize) -> Result<Vec<T>> {
    let mut words = untouched(count)?;
    fault_in_ends(bytemuck::cast_slice_mut(&mut words));
    Ok(words)
}

/// Like [`zeroed`], but leaves [`fault_in_ends`] to the thread that will fill it.
pub fn untouched<T: Pod>(count: usize) -> Result<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>());
    let allocate = |count| try_zeroed_vec(count).map_err(|()| ErrorKind::OutOfMemory { bytes }.into());
    #[cfg(all(feature = "std", target_os = "linux"))]
    if let Some(capacity) = pages::huge_capacity(bytes) {
        let mut words: Vec<T> = allocate(capacity / size_of::<T>())?;
        words.truncate(count);
        pages::ask_for_huge(bytemuck::cast_slice_mut(&mut words));
        return Ok(words);
    }
    allocate(count)
}

/// Gets, all at once, the pages at either end of fresh memory, which would otherwise be faulted in one by one.
#[cfg_attr(not(all(feature = "std", target_os = "linux")), allow(unused_variables))]
pub fn fault_in_ends(bytes: &mut [u8]) {
    #[cfg(all(feature = "std", target_os = "linux"))]
    pages::fault_in_ends(bytes);
}

/// Faulting in 4 KiB pages costs more than the copy that fills them. All of this is advice, and harmless if ignored.
#[cfg(all(feature = "std", target_os = "linux"))]
mod pages {
    const HUGE_PAGE: usize = 2 << 20;
    /// From this size on, an allocation is likely to be new pages.
    const FRESH: usize = 128 << 10;
    /// Room for the allocator's own header.
    const HEADER: usize = 64;
    /// Since Linux 5.14 and 6.1, and not yet named for every C library.
    const MADV_POPULATE_WRITE: libc::c_int = 23;
    const MADV_COLLAPSE: libc::c_int = 25;

    /// The capacity that makes the allocator map a whole number of huge pages, which the kernel then aligns to them.
    /// What is spare is never touched, so it costs only addresses.
    pub(super) fn huge_capacity(bytes: usize) -> Option<usize> {
        Some(bytes.checked_add(HEADER).filter(|_| bytes >= HUGE_PAGE)?.checked_next_multiple_of(HUGE_PAGE)? - HEADER)
    }

    pub(super) fn ask_for_huge(bytes: &mut [u8]) {
        advise(bytes, libc::MADV_HUGEPAGE);
    }

    pub(super) fn fault_in_ends(bytes: &mut [u8]) {
        if bytes.len() < FRESH {
            return;
        }
        let (start, len) = (bytes.as_ptr().addr(), bytes.len());
        let head = (HUGE_PAGE - start % HUGE_PAGE).min(len);
        let tail = ((start + len) % HUGE_PAGE).min(len - head);
        // The allocator's header has already put a small page where the first huge one would go.
        if head + HEADER < HUGE_PAGE || !advise(&mut bytes[..head], MADV_COLLAPSE) {
            advise(&mut bytes[..head], MADV_POPULATE_WRITE);
        }
        if tail > 0 {
            advise(&mut bytes[len - tail..], MADV_POPULATE_WRITE);
        }
    }

    /// Returns whether the kernel took the advice.
    fn advise(bytes: &mut [u8], advice: libc::c_int) -> bool {
        let lead = bytes.as_ptr().addr() % rustix::param::page_size();
        // SAFETY: every page in the range holds part of `bytes`, so it is mapped, and no advice changes content.
        unsafe { libc::madvise(bytes.as_mut_ptr().wrapping_sub(lead).cast(), lead + bytes.len(), advice) == 0 }
    }
}
