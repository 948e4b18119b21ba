//! Encoders of ggml's quantized types for [tensorkeep](https://docs.rs/tensorkeep). They give the bytes that
//! `ggml_quantize_chunk` gives without an importance matrix, on any processor.
//!
//! Depend on `tensorkeep`, which exports all that is meant for users. The rest can change in any release.

// The core's error macros name it.
extern crate alloc;

mod block_type;
mod encoders;
mod kernel;
mod lanes;
mod meter;
mod tensor;

pub use block_type::BlockType;
pub use kernel::Kernel;
pub use meter::{ErrorMeter, Squares};
pub use tensor::{Quantized, quantize};
