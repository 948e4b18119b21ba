//! State that a forked process must not share with its parent.
//!
//! A child has its parent's memory and sockets, but none of its threads. A request there would never be served, and a
//! lock that another thread held would never be released. Python's data loaders fork as a matter of course.

use std::{mem, process};

use once_cell::race::OnceBox;

/// A value that each process makes for itself. It takes no lock, since a fork could come while that was held.
pub(super) struct PerProcess<T>(OnceBox<Generation<T>>);

struct Generation<T> {
    process: u32,
    /// It is `None` only while it is dropped.
    value: Option<T>,
    /// That of a descendant, which is only ever set in the descendant's own memory.
    next: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub(super) const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// Threads that race may each call `make`, and all get the same value.
    pub(super) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let (process, mut cell) = (process::id(), &self.0);
        while let Some(generation) = cell.get()
            && generation.process != process
        {
            cell = &generation.next.0;
        }
        let generation = cell.get_or_init(|| Box::new(Generation { process, value: Some(make()), next: Self::new() }));
        generation.value.as_ref().expect("it is not being dropped")
    }
}

impl<T: Default> PerProcess<T> {
    pub(super) fn get(&self) -> &T {
        self.get_or_init(T::default)
    }
}

impl<T> Drop for Generation<T> {
    /// Closing an ancestor's connections would need its threads.
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}
