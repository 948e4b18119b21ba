//! One module a format: from bytes to a `Checkpoint`, and for some, back.

pub(crate) mod burn;
pub(crate) mod common;
#[cfg(feature = "archives")]
pub(crate) mod containers;
pub(crate) mod detect;
#[cfg(feature = "std")]
pub(crate) mod folder;
#[cfg(feature = "gguf")]
pub(crate) mod gguf;
#[cfg(feature = "archives")]
pub(crate) mod numpy;
#[cfg(feature = "pytorch")]
pub(crate) mod pytorch;
pub(crate) mod safetensors;

pub(crate) use common::opening::{Opening, ROOT_TENSOR, ReadAny};
pub(crate) use common::output::{Edge, Output, check_dtypes};
pub use common::output::{Omission, Progress, Saved};
