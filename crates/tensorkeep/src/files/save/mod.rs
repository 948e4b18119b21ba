//! Saving a checkpoint, all or nothing.

#[cfg(all(test, feature = "std"))]
pub(crate) mod fault_tests;
mod options;
#[cfg(feature = "std")]
mod path;
#[cfg(feature = "std")]
mod store;
mod structure;

pub use options::SaveOptions;
