//! The entry points, which join places to formats: open, save and salvage.

mod open;
#[cfg(feature = "std")]
mod salvage;
mod save;

pub use open::OpenOptions;
#[cfg(feature = "std")]
pub use salvage::Salvaged;
pub use save::SaveOptions;
#[cfg(all(test, feature = "std"))]
pub(crate) use save::fault_tests;
