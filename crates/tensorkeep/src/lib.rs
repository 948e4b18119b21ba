//! Opens any model checkpoint lazily, without Python and without running anything in it, and saves it so that it
//! can't be lost.
//!
//! ```no_run
//! use tensorkeep::Checkpoint;
//!
//! let checkpoint = Checkpoint::open("model.pt")?; // any format, told by content
//! let weight = checkpoint.tensor("fc.weight")?.read()?; // only this tensor's bytes
//! let everything = checkpoint.read_all()?; // checked, on every core
//! checkpoint.save("model.safetensors")?; // streamed, synced, then renamed
//! # Ok::<(), tensorkeep::Error>(())
//! ```
//!
//! # Features
//!
//! All are on by default.
//!
//! - `std`: files, threads and memory maps. Without it the crate is `no_std` with `alloc`, and reads and writes
//!   safetensors and burnpack as bytes.
//! - `pytorch`: PyTorch's containers and plain pickles.
#![cfg_attr(not(feature = "std"), no_std)]
// Helpers that only some formats use are checked in the build that has every format.
#![cfg_attr(not(feature = "pytorch"), allow(dead_code, unused_imports, unused_macros))]

extern crate alloc;

#[cfg(target_endian = "big")]
compile_error!("tensorkeep hands out little-endian values as they are, so it needs a little-endian processor");

mod buffer;
mod checkpoint;
mod data;
mod dtype;
mod error;
mod format;
mod formats;
mod id;
mod kernels;
mod limits;
mod open;
mod parallel;
#[cfg(feature = "pytorch")]
mod pickle;
mod read;
mod save;
mod shape;
mod source;
mod tensor;
mod text;
mod value;
mod write;

pub use half::{bf16, f16};

#[cfg(feature = "std")]
pub use crate::source::MappedFile;
pub use crate::{
    checkpoint::Checkpoint,
    data::{Element, TensorData},
    dtype::DType,
    error::{Error, ErrorKind, Result},
    format::{Convention, Format},
    id::ParamId,
    limits::Limits,
    open::OpenOptions,
    save::SaveOptions,
    source::Source,
    tensor::Tensor,
    value::Value,
    write::{Omission, Progress, Saved},
};

/// Shared with the other tensorkeep crates, which pin this one's exact version. Not part of the public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        formats::json_value::Json,
        text::{Count, Escaped, steers_terminal},
    };
}
