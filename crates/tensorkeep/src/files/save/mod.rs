//! Saving a checkpoint, all or nothing.
//!
//! The options are resolved once: [`destination`] says where the checkpoint goes and in which format, and [`plan`] what
//! is stored and how. [`file`] and [`folder`] carry that out, and a dry run is the same with nothing written.

#[cfg(feature = "save")]
mod destination;
#[cfg(all(test, feature = "save"))]
pub(crate) mod fault_tests;
#[cfg(feature = "save")]
mod file;
#[cfg(feature = "save")]
mod folder;
#[cfg(feature = "gguf-models")]
mod gguf;
mod options;
#[cfg(feature = "save")]
mod path;
mod plan;
mod saved;
#[cfg(all(feature = "pytorch", feature = "save"))]
mod scheduler;
#[cfg(feature = "save")]
mod wholes;

use alloc::vec::Vec;

use tensorkeep_core::{base::Result, io::Sink};
use tensorkeep_formats::{Format, Written};

use self::plan::{Plan, Target};
pub use self::{options::SaveOptions, saved::Saved};
use crate::checkpoint::Checkpoint;

impl Checkpoint {
    /// The bytes that saving in `format` would write.
    pub fn to_bytes(&self, format: Format) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        SaveOptions::new().write(self, format, &mut bytes).map(|_| bytes)
    }
}

impl SaveOptions {
    /// Writes one file to a place that the caller looks after.
    pub(crate) fn write(&self, checkpoint: &Checkpoint, format: Format, sink: &mut dyn Sink) -> Result<Written> {
        let plan = Plan::new(self, checkpoint, format, Target::NewFile)?;
        let watch = self.watch.or_current();
        watch.cancel_only().during(|| plan.write(&plan.contents, Some(sink), &|progress| watch.advance(progress)))
    }
}
