//! Rayon where there are threads, and plain order where there are none.

#[cfg(feature = "std")]
use super::{cancel, pool};

#[cfg(feature = "std")]
pub(crate) fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    let (a, b) = (cancel::inheriting(a), cancel::inheriting(b));
    // While it waits, this thread may take up other work, which is not to be cancelled with ours.
    cancel::under(None, || pool::join(a, b))
}

#[cfg(not(feature = "std"))]
pub(crate) fn join<A, B>(a: impl FnOnce() -> A, b: impl FnOnce() -> B) -> (A, B) {
    (a(), b())
}

/// Like [`join`], but `here` stays on the calling thread, so it need not be `Send`.
pub(crate) fn overlap<A>(here: impl FnOnce() -> A, elsewhere: impl FnOnce() + Send) -> A {
    #[cfg(feature = "std")]
    {
        let (here, elsewhere) = (cancel::inheriting(here), cancel::inheriting(elsewhere));
        cancel::under(None, || {
            pool::in_place_scope(|scope| {
                scope.spawn(|_| elsewhere());
                here()
            })
        })
    }
    #[cfg(not(feature = "std"))]
    join(here, elsewhere).0
}
