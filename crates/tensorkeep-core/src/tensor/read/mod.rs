//! The reader: turns tensors' descriptions into bytes, in blocks that fit the cache, on every core.

mod announce;
mod compare;
mod fill;
mod lent;
mod losses;
mod owned;
mod paced;
mod reader;
mod scratch;
mod stream;
mod tally;

pub use compare::same_bits;
pub use losses::CastLosses;
pub use reader::TensorReader;
pub use stream::{Chunk, Part, side_by_side, stream};
pub use tally::Coverage;
