//! A tensor as a description of where its elements lie, and the reader that turns descriptions into values.

mod buffer;
mod checksums;
#[cfg(feature = "std")]
mod computed;
mod data;
mod decoder;
mod describe;
#[cfg(feature = "std")]
pub(crate) mod formulas;
pub(crate) mod kernels;
#[cfg(feature = "std")]
mod lingering;
#[cfg(feature = "std")]
mod on_demand;
mod ops;
mod raw;
pub(crate) mod read;
mod supplied;

pub(crate) use buffer::Buffer;
#[cfg(feature = "std")]
pub(crate) use computed::Input;
pub use data::{Element, TensorData};
pub(crate) use decoder::{Decoder, Parts};
pub(crate) use describe::{Body, Computation, Content, Deferred, Mark, Step, Storage, Tile, View};
pub use describe::{Encoding, Tensor};
pub use read::TensorReader;
