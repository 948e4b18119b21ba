//! GGUF, llama.cpp's format: typed metadata, a table of tensors, then their aligned data.

mod blocks;
mod companions;
mod header;
mod quants;
mod read;
mod types;

pub use companions::apply_companions;
pub(crate) use read::read;
