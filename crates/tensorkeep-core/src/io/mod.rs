//! Bytes in and out, wherever they are kept. Nothing here knows what the bytes mean.

#[cfg(feature = "std")]
pub mod location;
mod rereading;
mod sink;
mod source;
#[cfg(feature = "stores")]
mod store;

pub use rereading::Rereading;
pub use sink::Sink;
#[cfg(feature = "std")]
pub use sink::Writing;
pub use source::Source;
pub use source::Window;
#[cfg(feature = "std")]
pub use source::{
    Cursor, FileSource, Folder, LocalFolder, MemoryFolder, SuppliedFolder, UnconfirmedCommit, stays_inside,
    unless_only_the_cache_failed,
};
#[cfg(feature = "std")]
pub use source::{FolderSource, MapPermit, MappedPages, Spill, Spilled};
#[cfg(feature = "std")]
pub(crate) use source::{Wanted, map_all};
#[cfg(feature = "faults")]
pub use store::faults;
#[cfg(feature = "stores")]
pub use store::{AtomicFile, Exchange, LocalStore, Lock, NewFile, Staging, Store};
