//! Builds a [candle](https://github.com/huggingface/candle) model from any checkpoint, and loads and saves a `VarMap`.
//!
//! ```no_run
//! use candle_core::{DType, Device};
//! use tensorkeep_candle::Loader;
//!
//! let loader = Loader::open("model.pt")?;
//! let (linear, report) = loader.build(DType::F32, &Device::Cpu, |builder| candle_nn::linear(3, 2, builder.pp("fc")))?;
//! println!("{report}");
//! # Ok::<(), tensorkeep::RecordError>(())
//! ```

mod builder;
mod loader;
mod quantized;
mod requests;
mod tensors;
pub mod trace;
mod var_map;

pub use builder::Weights;
pub use loader::Loader;
pub use quantized::GgufData;
pub use var_map::VarMapWeights;
