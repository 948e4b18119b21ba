//! A tensor that has not been read: a description, as plain data, of where its elements lie.

mod describe;
mod ops;

pub use describe::Tensor;
pub(crate) use describe::{Body, Content, Step, Storage, Tile, View};
