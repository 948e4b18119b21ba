//! One module a format: from bytes to a `Checkpoint`, and for some, back.

pub(crate) mod burn;
mod carried;
pub(crate) mod detect;
#[cfg(feature = "gguf")]
pub(crate) mod gguf;
pub(crate) mod json_value;
#[cfg(feature = "pytorch")]
mod numpy;
pub(crate) mod opening;
mod ordered;
#[cfg(feature = "pytorch")]
pub(crate) mod pytorch;
mod ranges;
pub(crate) mod safetensors;
#[cfg(feature = "pytorch")]
mod zip;
