//! What the formats' readers and writers share.

pub(crate) mod carried;
pub(crate) mod cost;
pub(crate) mod json_value;
#[cfg(any(feature = "flax", feature = "hdf5"))]
pub(super) mod kernels;
pub(crate) mod layouts;
#[cfg(any(feature = "flax", feature = "hdf5"))]
pub(super) mod numbers;
#[cfg(feature = "flax")]
pub(super) mod numpy_names;
pub(super) mod opening;
pub(crate) mod ordered;
pub(super) mod output;
pub(super) mod ranges;
