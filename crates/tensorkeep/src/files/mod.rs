//! The entry points, which join places to formats: open, save and salvage.

#[cfg(feature = "std")]
mod model;
mod open;
#[cfg(feature = "std")]
mod salvage;
mod save;

#[cfg(feature = "std")]
pub use model::ModelFolder;
pub use open::OpenOptions;
#[cfg(feature = "std")]
pub use salvage::Salvaged;
pub use save::SaveOptions;
#[cfg(all(test, feature = "std"))]
pub(crate) use save::fault_tests;
