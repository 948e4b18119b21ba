//! Named tensors and the values around them, whatever format they came from.

mod changes;
mod contents;
mod hub_cache;
mod positions;
#[cfg(feature = "std")]
mod side_files;
mod structure;
mod subtree;
mod ties;
mod value;
mod warning;

pub(crate) use changes::Outdated;
pub use changes::{Change, Changes};
pub use contents::Checkpoint;
pub(crate) use hub_cache::Download;
#[cfg(feature = "std")]
pub(crate) use side_files::{SideFiles, replace_non_finite};
pub(crate) use structure::{Original, Structure};
pub(crate) use ties::dedupe;
#[cfg(feature = "std")]
pub(crate) use ties::dedupe_by;
pub use value::Value;
pub use warning::Warning;
