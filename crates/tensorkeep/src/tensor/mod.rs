//! A tensor that has not been read: a description, as plain data, of where its elements lie.

mod decoder;
mod describe;
mod ops;

pub(crate) use decoder::{Decoder, Parts};
pub(crate) use describe::{Body, Content, Deferred, Step, Storage, Tile, View};
pub use describe::{Encoding, Tensor};
