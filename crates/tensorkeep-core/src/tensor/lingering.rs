//! A value that is kept only while a tensor is being read.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::Result;

/// Made at a tensor's first read, and let go once as many bytes have been read as the tensor has.
///
/// The reader never says that it is done with a tensor, and keeping every such value would add up to a whole model.
pub(super) struct Lingering<T> {
    byte_len: usize,
    kept: Mutex<Option<Kept<T>>>,
}

struct Kept<T> {
    value: T,
    unread: usize,
}

impl<T: Clone> Lingering<T> {
    pub(super) fn new(byte_len: usize) -> Self {
        Self { byte_len, kept: Mutex::new(None) }
    }

    /// No lock is held while `make` runs: if it uses the thread pool, this thread may be handed another read of the
    /// same tensor. So two threads can each make the value, and then both use the first.
    pub(super) fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(kept) = &*self.kept() {
            return Ok(kept.value.clone());
        }
        let value = make()?;
        Ok(self.kept().get_or_insert(Kept { value, unread: self.byte_len }).value.clone())
    }

    pub(super) fn count_read(&self, bytes: usize) {
        self.kept().take_if(|kept| {
            kept.unread = kept.unread.saturating_sub(bytes);
            kept.unread == 0
        });
    }

    fn kept(&self) -> MutexGuard<'_, Option<Kept<T>>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
