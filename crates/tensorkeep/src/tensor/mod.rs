//! A tensor as a description of where its elements lie, and the reader that turns descriptions into values.

mod buffer;
mod data;
mod decoder;
mod describe;
pub(crate) mod kernels;
mod ops;
pub(crate) mod read;

pub(crate) use buffer::Buffer;
pub use data::{Element, TensorData, shared_data};
pub(crate) use decoder::{Decoder, Parts};
pub(crate) use describe::{Body, Content, Deferred, Mark, Step, Storage, Tile, View};
pub use describe::{Encoding, Tensor};
