//! Rayon where there are threads, and plain order where there are none.

#[cfg(feature = "std")]
pub(crate) use rayon::join;

#[cfg(not(feature = "std"))]
pub(crate) fn join<A, B>(a: impl FnOnce() -> A, b: impl FnOnce() -> B) -> (A, B) {
    (a(), b())
}

/// Like [`join`], but `here` stays on the calling thread, so it need not be `Send`.
pub(crate) fn overlap<A>(here: impl FnOnce() -> A, elsewhere: impl FnOnce() + Send) -> A {
    #[cfg(feature = "std")]
    return rayon::in_place_scope(|scope| {
        scope.spawn(|_| elsewhere());
        here()
    });
    #[cfg(not(feature = "std"))]
    join(here, elsewhere).0
}
