//! A [candle](https://github.com/huggingface/candle) `VarBuilder` over any checkpoint, and loading and saving a `VarMap`.
//!
//! ```no_run
//! use candle_core::{DType, Device};
//! use tensorkeep_candle::Weights;
//!
//! let weights = Weights::open("model.pt")?;
//! let linear = candle_nn::linear(3, 2, weights.var_builder(DType::F32, &Device::Cpu).pp("fc"))?;
//! assert_eq!(weights.unused(), [""; 0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod quantized;
mod tensors;
mod var_map;

pub use builder::Weights;
pub use quantized::GgufData;
pub use var_map::VarMapWeights;
