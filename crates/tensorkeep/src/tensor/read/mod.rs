//! The reader: turns tensors' descriptions into bytes, in blocks that fit the cache, on every core.

mod announce;
mod compare;
mod fill;
mod losses;
mod owned;
mod paced;
mod reader;
mod scratch;
mod stream;
mod tally;

pub(crate) use compare::same_bits;
pub use reader::TensorReader;
#[cfg(feature = "std")]
pub(crate) use stream::side_by_side;
pub(crate) use stream::{Chunk, stream};
pub(crate) use tally::Coverage;
