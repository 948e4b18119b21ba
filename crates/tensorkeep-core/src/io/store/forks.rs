//! Closing a file in every forked child, which would otherwise keep its lock after the parent has died.
#![allow(unsafe_code)]

use std::{
    fs::File,
    os::fd::AsRawFd,
    sync::{
        Once,
        atomic::{AtomicI32, Ordering},
    },
};

const FREE: i32 = -1;
/// A child can't take a mutex or allocate, so this is a fixed table.
static DESCRIPTORS: [AtomicI32; 256] = [const { AtomicI32::new(FREE) }; 256];

/// While this lives, a forked child starts by closing the file. Drop it before the file, and in a child drop neither.
pub(super) struct ClosedInChildren(&'static AtomicI32);

impl ClosedInChildren {
    /// `None` if the table is full.
    pub(super) fn new(file: &File) -> Option<Self> {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler uses only atomics and `close`, which a child of a threaded program may.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(close_all)) });
        let claim = |entry: &&AtomicI32| {
            entry.compare_exchange(FREE, file.as_raw_fd(), Ordering::SeqCst, Ordering::SeqCst).is_ok()
        };
        DESCRIPTORS.iter().find(claim).map(Self)
    }
}

impl Drop for ClosedInChildren {
    fn drop(&mut self) {
        self.0.store(FREE, Ordering::SeqCst);
    }
}

extern "C" fn close_all() {
    for entry in &DESCRIPTORS {
        let descriptor = entry.swap(FREE, Ordering::SeqCst);
        if descriptor != FREE {
            // SAFETY: it was open at the fork, and its owner never uses or closes it in a child.
            unsafe { libc::close(descriptor) };
        }
    }
}
