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
//! To load a model, see [`Module`], [`Rules`] and the crates `tensorkeep-burn` and `tensorkeep-candle`.
//!
//! # Extending it
//!
//! | to | see |
//! | --- | --- |
//! | load and save another framework's models | [`adapter`] |
//! | read into memory of your own | [`Tensor::read_into`], [`TensorReader`] |
//! | save tensors that are made as they are written | [`Tensor::on_demand`], [`Tensor::from_source`] |
//! | open files or folders that you keep elsewhere | [`Source`], [`FolderSource`], [`Error::other`] |
//!
//! # Threads
//!
//! Reads run on the current `rayon` pool. Set `RAYON_NUM_THREADS`, or call from inside a pool of your own. A
//! process that is forked after a read gets a new pool.
//!
//! # Features
//!
//! All but `ndarray` and the remote ones are on by default.
//!
//! - `std`: files, threads and memory maps. Without it the crate is `no_std` with `alloc`, and still has modules,
//!   records and rules, and safetensors and burnpack as bytes.
//! - `pytorch`: PyTorch's files and distributed checkpoints, and plain pickles.
//! - `compression`: bzip2, xz, LZMA and LZ4 around a whole file, as joblib may write.
//! - `flax`, `gguf`, `hdf5`, `numpy`, `onnx`: those formats.
//! - `burn-records`: the .mpk and .json records of Burn up to 0.21.
//! - `archives`: zip, TAR and gzip around any format. The formats that come in zip files turn it on.
//! - `toml`: rules files.
//! - `remote`: the Hugging Face Hub, HTTP and object storage, wherever a path is taken.
//! - `remote-base`: the same without the slow build of `aws-lc-rs`. Your program must install a provider for `rustls`.
//! - `ndarray`: `ndarray` arrays as parameters.
#![cfg_attr(not(feature = "std"), no_std)]
// Helpers that only some formats use are checked in the build that has every format.
#![cfg_attr(
    not(all(feature = "burn-records", feature = "gguf", feature = "numpy", feature = "pytorch")),
    allow(dead_code, unused_imports, unused_macros)
)]

extern crate alloc;

#[cfg(target_endian = "big")]
compile_error!("tensorkeep hands out little-endian values as they are, so it needs a little-endian processor");

// Each folder imports only from those above it.
mod base;

mod io;

mod tensor;

mod checkpoint;

mod formats;

#[cfg(feature = "std")]
mod check;
mod rules;

mod files;

mod load;

#[cfg(feature = "std")]
mod training;

pub use half::{bf16, f16};
pub use tensorkeep_derive::Module;

pub use crate::{
    base::{Convention, DType, Error, ErrorKind, Limits, ParamId, Remedy, Result, Rotary, RotaryOrder},
    checkpoint::{Change, Changes, Checkpoint, Value, Warning},
    files::{OpenOptions, SaveOptions},
    formats::{Format, Omission, Progress, Saved},
    io::Source,
    load::{
        LayerKind,
        infer::{Answer, Doubt, Proposal},
        module::{Module, ModuleMapper, ModuleRecord, ModuleVisitor, Param, Parameter, Place, Walk},
        plan::{DTypePolicy, Mismatch, ParamGroup, RecordError, Report},
    },
    rules::{Cast, Pattern, Rules},
    tensor::{Element, Encoding, Tensor, TensorData, TensorReader},
};
#[cfg(feature = "std")]
pub use crate::{
    check::{Damage, Diff, Difference, Distance, Stats, TensorDiff, Tolerance, Verification},
    files::{ModelFolder, Salvaged},
    io::{FolderSource, MappedFile},
    rules::QuantizedLayer,
    training::{Best, Checkpointer, Parts, Step, StepSaved},
};

#[doc = include_str!("load/adapter.md")]
pub mod adapter {
    #[cfg(feature = "pytorch")]
    pub use crate::formats::pytorch::{Call, Object, Objects};
    #[cfg(feature = "std")]
    pub use crate::load::plan::LowRank;
    pub use crate::load::{
        Alias, Orientation, Slot,
        module::Recorder,
        plan::{Habits, Plan, Route, to_burn, to_pytorch},
    };
}

/// Reading a text file, and showing what came from a file to a person: safely, and with repeated layers folded.
pub mod text {
    pub use crate::base::{Escaped, Folded, fold, steers_terminal, to_utf8};
    #[cfg(feature = "std")]
    pub use crate::io::location::display_name;
}
