//! What every format's writer shares: a place to stream to, and one way to make the result appear.

#[cfg(feature = "std")]
mod atomic;
mod output;
#[cfg(feature = "std")]
mod staging;
mod ties;

#[cfg(feature = "std")]
pub(crate) use atomic::AtomicFile;
pub(crate) use output::{Edge, Output, Sink, check_dtypes};
pub use output::{Omission, Progress, Saved};
#[cfg(feature = "std")]
pub(crate) use staging::Staging;
pub(crate) use ties::dedupe;
