//! The arithmetic that computed tensors are put together from. It knows no file's names or settings.
//!
//! Each function takes tensors and gives a lazy one, after checking that their shapes agree.

mod deinterleave;
mod each;
mod factorize;
mod low_rank;
mod normalize;
mod products;
mod rows;
mod scale;
mod sum;
mod unpack;
mod words;

pub use deinterleave::Deinterleaver;
pub use each::of_each;
pub use factorize::{Factorization, factorize};
pub use low_rank::{add_product, product};
pub use normalize::{divide_by_singular_value, with_lengths};
pub use products::{hadamard_product, kronecker_product};
pub use scale::Scaling;
pub use sum::weighted_sum;
pub use unpack::{Packing, unpack};
pub use words::add_to_words;
