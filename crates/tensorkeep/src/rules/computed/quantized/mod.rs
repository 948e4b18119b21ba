//! Models that are published as codes with scales. docs/quantization.md has the layouts.

mod bitsandbytes;
mod casts;
mod comfy;
mod four_bit_floats;
mod gptq;
mod keys;
mod layers;
mod packed;
mod rule;
mod scaled;
mod settings;
mod survey;
mod tables;
mod torchao;

pub(in crate::rules) use casts::warning_of_casts;
pub(in crate::rules) use rule::{dequantize, forget_quantization};
pub(in crate::rules) use settings::Stated;
pub use survey::QuantizedLayer;
