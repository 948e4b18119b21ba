//! Letting a thread that waits for the network see that its save was cancelled.
//!
//! A [`Source`](crate::Source) is not told whom it reads for. So the save's flag is kept by thread, and
//! [`parallel`](super::parallel) passes it to the threads that help.

use std::{
    cell::RefCell,
    sync::{Arc, atomic::AtomicBool},
};

thread_local! {
    static CURRENT: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Does `work` with `flag` as this thread's.
pub(crate) fn under<T>(flag: Option<Arc<AtomicBool>>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<AtomicBool>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _even_after_a_panic = Restore(CURRENT.replace(flag));
    work()
}

/// Makes `work` keep this thread's flag, whichever thread does it.
pub(super) fn inheriting<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let flag = CURRENT.with_borrow(Clone::clone);
    move || under(flag, work)
}

/// Fails if this thread's flag is set.
#[cfg(feature = "remote-base")]
pub(crate) fn check() -> super::Result<()> {
    let is_set = |flag: &Arc<AtomicBool>| flag.load(std::sync::atomic::Ordering::Relaxed);
    if CURRENT.with_borrow(|flag| flag.as_ref().is_some_and(is_set)) {
        return Err(super::ErrorKind::Cancelled.into());
    }
    Ok(())
}
