//! Models that are published as codes with scales. docs/computed.md has the layouts.

mod bitsandbytes;
mod casts;
mod four_bit_floats;
mod gptq;
mod layers;
mod packed;
mod rule;
mod scaled;
mod settings;
mod tables;

pub(in crate::rules) use casts::warning_of_casts;
pub use layers::QuantizedLayer;
pub(in crate::rules) use rule::dequantize;
pub(in crate::rules) use settings::Stated;
