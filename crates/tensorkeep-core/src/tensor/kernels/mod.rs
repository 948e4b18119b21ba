//! The inner loops. They see bytes and strides, and nothing of files or tensors.

mod cast;
mod dispatch;
mod elementwise;
mod float8;
#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod neon;
mod number;
#[cfg(feature = "std")]
mod product;
mod region;
mod strided;
#[cfg(all(feature = "std", target_arch = "x86_64"))]
mod x86;
mod zeros;

pub use cast::cast;
pub use dispatch::vectorized;
pub use elementwise::{add, conjugate, negate, swap_bytes};
#[cfg(feature = "std")]
pub use product::add_product;
pub use region::Region;
pub use zeros::{can_turn_to_zero, count_nonzero};
