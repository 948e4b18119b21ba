//! One module a format: from bytes to a `Checkpoint`, and for some, back.

pub(crate) mod burn;
pub(crate) mod carried;
pub(crate) mod detect;
#[cfg(feature = "std")]
pub(crate) mod folder;
#[cfg(feature = "gguf")]
pub(crate) mod gguf;
#[cfg(feature = "archives")]
pub(crate) mod gzip;
pub(crate) mod json_value;
#[cfg(feature = "numpy")]
pub(crate) mod npy;
#[cfg(feature = "archives")]
mod numpy;
pub(crate) mod opening;
mod ordered;
#[cfg(feature = "pytorch")]
pub(crate) mod pytorch;
mod ranges;
pub(crate) mod safetensors;
#[cfg(feature = "archives")]
pub(crate) mod zip;
