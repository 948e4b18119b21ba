//! Rayon where there are threads, and plain order where there are none.

#[cfg(feature = "std")]
use super::{Watch, pool};

/// Runs both, perhaps at the same time. They can be cancelled with the caller's job, whichever thread has them.
#[cfg(feature = "std")]
pub fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    let watch = Watch::current().cancel_only();
    // While it waits, this thread may take up other work, which is not to be cancelled with ours.
    Watch::new().during(|| pool::join(|| watch.during(a), || watch.during(b)))
}

#[cfg(not(feature = "std"))]
pub fn join<A, B>(a: impl FnOnce() -> A, b: impl FnOnce() -> B) -> (A, B) {
    (a(), b())
}

/// Like [`join`], but `here` stays on the calling thread, so it need not be `Send`.
pub fn overlap<A>(here: impl FnOnce() -> A, elsewhere: impl FnOnce() + Send) -> A {
    #[cfg(feature = "std")]
    {
        let watch = Watch::current().cancel_only();
        Watch::new().during(|| {
            pool::in_place_scope(|scope| {
                scope.spawn(|_| watch.during(elsewhere));
                watch.during(here)
            })
        })
    }
    #[cfg(not(feature = "std"))]
    join(here, elsewhere).0
}
