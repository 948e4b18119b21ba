//! How many of a folder's files stay open, so that no number of shards runs the process out of handles.

use std::sync::{
    LazyLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Every folder may hold this many, whatever the others hold.
const OWN_HANDLES: usize = 32;
const MOST_SHARED_HANDLES: usize = 4096;

/// The handles that no folder has now, out of those that all folders share.
static SHARED: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(affordable().min(MOST_SHARED_HANDLES)));

/// A quarter of what the process may open.
#[cfg(unix)]
fn affordable() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.and_then(|limit| usize::try_from(limit / 4).ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn affordable() -> usize {
    usize::MAX
}

/// One folder's right to keep files open.
#[derive(Default)]
pub(super) struct Handles {
    asked: AtomicUsize,
}

impl Handles {
    pub(super) fn take(&self) -> Option<Permit> {
        if self.asked.fetch_add(1, Relaxed) < OWN_HANDLES {
            return Some(Permit::Own);
        }
        SHARED.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok()?;
        Some(Permit::Shared)
    }
}

/// Leave to keep one file open, until this is dropped.
pub(super) enum Permit {
    Own,
    Shared,
}

impl Drop for Permit {
    fn drop(&mut self) {
        if matches!(self, Self::Shared) {
            SHARED.fetch_add(1, Relaxed);
        }
    }
}
