//! Saving a checkpoint, all or nothing.

#[cfg(all(test, feature = "std"))]
pub(crate) mod fault_tests;
#[cfg(feature = "std")]
mod file;
#[cfg(feature = "std")]
mod findings;
#[cfg(feature = "std")]
mod folder;
#[cfg(feature = "std")]
mod model;
mod options;
#[cfg(feature = "std")]
mod path;
mod structure;

pub use options::SaveOptions;
