//! The rules that make new values: dequantizing, merging an adapter, folding a normalization, and averaging.
//!
//! They find the tensors that belong together, by names and settings, and leave the arithmetic to `tensor::formulas`.

mod apply;
pub(super) mod arithmetic;
mod average;
mod builder;
mod lora;
mod quantized;
mod tensors;
mod weight_norm;

pub(super) use apply::Computing;
pub(super) use lora::Lora;
pub(crate) use lora::Unmerged;
pub use lora::{ExtractedLayer, Extraction};
pub use quantized::QuantizedLayer;
pub(super) use quantized::{Stated, warning_of_casts};
