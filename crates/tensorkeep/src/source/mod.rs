//! Where bytes come from: anything with a length and a positional read.

mod contract;
#[cfg(feature = "pytorch")]
mod cursor;
#[cfg(feature = "std")]
mod file;
#[cfg(feature = "pytorch")]
mod inflate;
#[cfg(feature = "std")]
mod map;
mod window;

#[cfg(feature = "std")]
pub(crate) use file::FileSource;
#[cfg(feature = "std")]
pub use map::MappedFile;
pub(crate) use window::Window;
#[cfg(feature = "pytorch")]
pub(crate) use {cursor::Cursor, inflate::Inflated};

pub use contract::Source;
