//! Proving a port by running it beside its original.
//!
//! A [`Trace`] is one run of a model. Python records one with hooks, and `tensorkeep-burn` and `tensorkeep-candle` with
//! taps. For another framework, see [`Recorder`] and [`taps`], and [`search`] for a load that proves itself.
//!
//! ```no_run
//! use tensorkeep::trace;
//!
//! let comparison = trace::open("original.safetensors")?.compare(&trace::open("port.safetensors")?)?;
//! if let Some(first) = &comparison.first {
//!     println!("{} is wrong", first.layer);
//! }
//! # Ok::<(), tensorkeep::Error>(())
//! ```

use std::path::Path;

use tensorkeep_core::base::{Error, Result};
#[doc(inline)]
pub use tensorkeep_trace::{Cause, Comparison, Difference, LayerPair, Recorder, Trace, taps};

use crate::Checkpoint;
pub use crate::load::checked::{Verdict, search};

/// Reads a trace from a checkpoint of any format.
pub fn open(path: impl AsRef<Path>) -> Result<Trace> {
    Trace::try_from(&Checkpoint::open(path)?)
}

/// Saves a trace in the format of the path's extension, whole or not at all.
#[cfg(feature = "save")]
pub fn save(trace: &Trace, path: impl AsRef<Path>) -> Result<crate::Saved> {
    Checkpoint::try_from(trace)?.save(path)
}

impl TryFrom<&Checkpoint> for Trace {
    type Error = Error;

    fn try_from(checkpoint: &Checkpoint) -> Result<Self> {
        Self::from_tensors(checkpoint.tensors()).map_err(|error| checkpoint.blame(error))
    }
}

impl TryFrom<&Trace> for Checkpoint {
    type Error = Error;

    fn try_from(trace: &Trace) -> Result<Self> {
        let mut checkpoint = Self::new();
        for (name, data) in trace.to_tensors()? {
            checkpoint.insert(&name, data)?;
        }
        Ok(checkpoint)
    }
}
