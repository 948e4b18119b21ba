//! Where bytes come from: anything with a length and a positional read.

mod contract;
#[cfg(feature = "std")]
mod cursor;
#[cfg(feature = "std")]
mod file;
#[cfg(feature = "std")]
mod folder;
#[cfg(feature = "std")]
mod handles;
#[cfg(feature = "archives")]
mod inflate;
#[cfg(feature = "std")]
mod map;
#[cfg(feature = "std")]
mod supplied;
mod window;

#[cfg(feature = "std")]
pub(crate) use cursor::Cursor;
#[cfg(feature = "std")]
pub(crate) use file::FileSource;
#[cfg(feature = "std")]
pub(crate) use folder::{Folder, LocalFolder, UnconfirmedCommit, stays_inside, unless_only_the_cache_failed};
#[cfg(feature = "archives")]
pub(crate) use inflate::{Inflated, Inflaters};
#[cfg(feature = "std")]
pub use map::MappedFile;
#[cfg(feature = "std")]
pub use supplied::FolderSource;
#[cfg(feature = "std")]
pub(crate) use supplied::SuppliedFolder;
pub(crate) use window::Window;

pub use contract::Source;
