//! Bytes in and out, wherever they are kept. Nothing here knows what the bytes mean.

#[cfg(feature = "std")]
pub(crate) mod location;
#[cfg(feature = "remote-base")]
mod remote;
mod rereading;
mod sink;
mod source;
#[cfg(feature = "std")]
mod store;

pub(crate) use rereading::Rereading;
pub(crate) use sink::Sink;
pub use source::Source;
pub(crate) use source::Window;
#[cfg(feature = "std")]
pub(crate) use source::{
    Cursor, FileSource, Folder, LocalFolder, SuppliedFolder, UnconfirmedCommit, stays_inside,
    unless_only_the_cache_failed,
};
#[cfg(feature = "std")]
pub use source::{FolderSource, MappedFile};
#[cfg(feature = "archives")]
pub(crate) use source::{Inflated, Inflaters};
#[cfg(all(test, feature = "std"))]
pub(crate) use store::faults;
#[cfg(feature = "std")]
pub(crate) use store::{AtomicFile, LocalStore, Lock, NewFile, Staging, Store};
