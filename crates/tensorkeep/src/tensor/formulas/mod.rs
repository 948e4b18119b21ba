//! The arithmetic that computed tensors are put together from. It knows no file's names or settings.
//!
//! Each function takes tensors and gives a lazy one, after checking that their shapes agree.

mod low_rank;
mod normalize;
mod rows;
mod scale;
mod sum;
mod unpack;

pub(crate) use low_rank::add_product;
pub(crate) use normalize::{divide_by_singular_value, with_lengths};
pub(crate) use scale::Scaling;
pub(crate) use sum::weighted_sum;
pub(crate) use unpack::{Packing, unpack};
