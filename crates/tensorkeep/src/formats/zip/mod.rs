//! Zip archives, which PyTorch and NumPy both use.

mod read;
mod write;

pub(crate) use read::Archive;
pub(crate) use write::{TensorMember, ZipWriter};
