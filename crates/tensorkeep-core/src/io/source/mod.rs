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
#[cfg(feature = "std")]
mod map;
#[cfg(feature = "std")]
mod mappable;
#[cfg(feature = "std")]
mod spill;
#[cfg(feature = "std")]
mod supplied;
mod window;

#[cfg(feature = "std")]
pub use cursor::Cursor;
#[cfg(feature = "std")]
pub use file::FileSource;
#[cfg(feature = "std")]
pub use folder::{Folder, LocalFolder, MemoryFolder, UnconfirmedCommit, stays_inside, unless_only_the_cache_failed};
#[cfg(feature = "std")]
pub use map::{MapPermit, MappedPages};
#[cfg(feature = "std")]
pub(crate) use map::{Wanted, map_all};
#[cfg(feature = "std")]
pub use spill::{Spill, Spilled};
#[cfg(feature = "std")]
pub use supplied::FolderSource;
#[cfg(feature = "std")]
pub use supplied::SuppliedFolder;
pub use window::Window;

pub use contract::Source;
