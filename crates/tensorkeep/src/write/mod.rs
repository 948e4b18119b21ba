//! What every format's writer shares: a place to stream to, and one way to make the result appear.

#[cfg(feature = "std")]
mod atomic;
#[cfg(feature = "std")]
pub(crate) mod disk;
mod output;
#[cfg(feature = "std")]
mod staging;
#[cfg(feature = "std")]
mod store;
mod ties;

#[cfg(feature = "std")]
pub(crate) use atomic::AtomicFile;
pub(crate) use output::{Edge, Output, Sink, check_dtypes};
pub use output::{Omission, Progress, Saved};
#[cfg(feature = "std")]
pub(crate) use staging::Staging;
#[cfg(feature = "std")]
pub(crate) use store::{LocalStore, Store};
pub(crate) use ties::dedupe;
