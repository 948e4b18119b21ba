//! A tensor as a description of where its elements lie, and the reader that turns descriptions into values.

mod buffer;
mod checksums;
#[cfg(feature = "std")]
mod computed;
mod data;
mod decoder;
mod describe;
#[cfg(feature = "std")]
pub mod formulas;
pub mod kernels;
mod layout;
#[cfg(feature = "std")]
mod lingering;
#[cfg(feature = "std")]
mod on_demand;
mod ops;
mod raw;
pub mod read;
mod rotary;
mod supplied;

pub use buffer::Buffer;
#[cfg(feature = "std")]
pub use computed::{Formula, Input, Inputs};
pub use data::{Element, TensorData};
pub use decoder::{Decoder, Parts};
pub use describe::{Body, Computation, Content, Deferred, Step, Storage, Tile, View};
pub use describe::{Encoding, Tensor};
pub use layout::{Assurance, AxisOrder, Layout, NormScale, Orientation};
pub use read::TensorReader;
