//! The entry points, which join places to formats: open, save and salvage.

#[cfg(feature = "std")]
mod model_folder;
mod open;
#[cfg(feature = "std")]
pub(crate) mod place;
#[cfg(feature = "std")]
mod salvage;
mod save;
#[cfg(feature = "std")]
pub(crate) mod series;

#[cfg(feature = "std")]
pub use model_folder::ModelFolder;
pub use open::OpenOptions;
#[cfg(feature = "std")]
pub use salvage::Salvaged;
#[cfg(all(test, feature = "save"))]
pub(crate) use save::fault_tests;
pub use save::{ConvertedTensor, SaveOptions, Saved};
