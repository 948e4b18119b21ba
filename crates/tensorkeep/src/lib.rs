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
//! To load a model, see [`Module`], [`Rules`] and the crates `tensorkeep-burn` and `tensorkeep-candle`. To prove a
//! port by running it, see the module `trace`.
//!
//! # Extending it
//!
//! | to | see |
//! | --- | --- |
//! | load and save another framework's models | [`adapter`] |
//! | read into memory of your own, or take mapped pages | [`Tensor::read_into`], [`TensorReader`] |
//! | save tensors that are made as they are written | [`Tensor::on_demand`], [`Tensor::from_source`] |
//! | open files or folders that you keep elsewhere | [`Source`], [`FolderSource`], [`Error::custom`] |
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
//! - `gguf-models`: saving a model as GGUF, [quantized](SaveOptions::quantize) or not, and a GGUF as a model's folder.
//! - `burn-records`: the .mpk and .json records of Burn up to 0.21.
//! - `archives`: zip, TAR and gzip around any format. The formats that come in zip files turn it on.
//! - `save`: saving and editing files and folders. Without it, safetensors and burnpack can still be made as bytes.
//! - `training`: the [`Checkpointer`].
//! - `toml`: rules files.
//! - `remote`: the Hugging Face Hub, HTTP and object storage, wherever a path is taken.
//! - `remote-base`: the same without the slow build of `aws-lc-rs`. Your program must install a provider for `rustls`.
//! - `ndarray`: `ndarray` arrays as parameters.
#![cfg_attr(not(feature = "std"), no_std)]
// What only saves and rules files ask of the other modules is checked in the builds that have them.
#![cfg_attr(not(all(feature = "save", feature = "toml")), allow(dead_code, unused_imports))]

extern crate alloc;

#[cfg(feature = "std")]
mod check;
mod checkpoint;
mod files;
mod load;
mod model;
mod rules;
#[cfg(feature = "std")]
pub mod trace;
#[cfg(feature = "training")]
mod training;

pub use half::{bf16, f16};
#[cfg(feature = "std")]
#[doc(inline)]
pub use tensorkeep_core::io::{FolderSource, MappedPages};
#[doc(inline)]
pub use tensorkeep_core::{
    base::{
        Allow, Convention, DType, Error, ErrorKind, Limits, ParamId, Progress, Remedy, Result, Rotary, RotaryOrder,
        Warning, Watch,
    },
    io::Source,
    tensor::{Element, Encoding, Tensor, TensorData, TensorReader},
};
pub use tensorkeep_derive::Module;
#[doc(inline)]
pub use tensorkeep_formats::{Format, Value};
#[cfg(feature = "gguf-models")]
#[doc(inline)]
pub use tensorkeep_gguf::{GgufTensor, Quantization};

#[cfg(feature = "training")]
pub use crate::training::{Best, Checkpointer, Parts, Rank, Step, StepSaved};
#[cfg(feature = "std")]
pub use crate::{
    check::{
        Damage, Diff, Difference, Distance, HeatMap, Point, Portrait, Purpose, Purposes, Stats, TensorDiff,
        TensorTrack, Tolerance, Track, Verification,
    },
    files::{ModelFolder, Salvaged, series::series},
    rules::{ExtractedLayer, Extraction, QuantizedLayer},
};
pub use crate::{
    checkpoint::{Change, Changes, Checkpoint},
    files::{ConvertedTensor, OpenOptions, SaveOptions, Saved},
    load::{
        LayerKind,
        infer::{Answer, Doubt, Proposal},
        module::{Module, ModuleMapper, ModuleRecord, ModuleVisitor, Param, Parameter, Place, Walk},
        plan::{DTypePolicy, Ground, Mismatch, ParamGroup, RecordError, Report},
    },
    rules::{Cast, Pattern, Rules},
};

#[doc = include_str!("load/adapter.md")]
pub mod adapter {
    #[cfg(feature = "std")]
    pub use crate::load::plan::LowRank;
    pub use crate::load::{
        Alias, NormScale, Orientation, Slot,
        module::Recorder,
        plan::{Habits, Plan, Route, note_rotary_order, to_burn, to_pytorch},
    };
    #[cfg(all(feature = "pytorch", feature = "save"))]
    #[doc(inline)]
    pub use tensorkeep_formats::{Call, Object, Objects};
}

/// Reading a text file, and showing what came from a file to a person: safely, and with repeated layers folded.
pub mod text {
    #[doc(inline)]
    pub use tensorkeep_core::base::{Escaped, Folded, decode_text, fold, parse_index, steers_terminal};
    #[cfg(feature = "std")]
    #[doc(inline)]
    pub use tensorkeep_core::io::location::display_name;

    pub use crate::load::Wording;
}
