//! What every format's writer shares: a place to stream to, and one way to make the result appear.

#[cfg(feature = "std")]
mod atomic;
mod output;

#[cfg(feature = "std")]
pub(crate) use atomic::AtomicFile;
pub use output::{Omission, Progress, Saved};
pub(crate) use output::{Output, Sink, check_dtypes};
