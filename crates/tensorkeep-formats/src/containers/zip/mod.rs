//! Zip archives, which PyTorch and NumPy both use.

mod member;
mod packed;
mod read;
mod records;
mod recover;
#[cfg(feature = "save")]
mod write;

pub(crate) use read::Archive;
#[cfg(feature = "save")]
pub(crate) use write::{TensorMember, ZipWriter};
