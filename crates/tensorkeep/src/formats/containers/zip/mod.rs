//! Zip archives, which PyTorch and NumPy both use.

mod member;
mod packed;
mod read;
mod records;
mod recover;
mod write;

pub(crate) use read::Archive;
pub(crate) use write::{TensorMember, ZipWriter};
