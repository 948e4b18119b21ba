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
pub use self::{
    options::SaveOptions,
    saved::{ConvertedTensor, Saved},
};
use crate::checkpoint::Checkpoint;

impl Checkpoint {
    /// The bytes that saving in `format` would write.
    pub fn to_bytes(&self, format: Format) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        SaveOptions::new().write(self, format, &mut bytes).map(|_| bytes)
    }
}

impl SaveOptions {
    /// Streams one file in `format` to `writer`, which stands at its end afterwards. A failure may leave a part of it.
    ///
    /// Only safetensors and burnpack seek, to put the checksums in their header.
    #[cfg(feature = "save")]
    pub fn save_to(
        &self,
        checkpoint: &Checkpoint,
        format: Format,
        mut writer: impl std::io::Write + std::io::Seek,
    ) -> Result<Saved> {
        if self.wants_shards() || format == Format::Sharded {
            return Err(tensorkeep_core::base::invalid!("shards go in a folder, but this is one open file"));
        }
        let format = destination::format_for_writer(self, checkpoint, format)?;
        let mut plan = Plan::new(self, checkpoint, format, Target::NewFile)?;
        let written = self.write_planned(&plan, &mut tensorkeep_core::io::Writing::new(&mut writer))?;
        writer.flush()?;
        #[cfg(feature = "gguf-models")]
        plan.saved.gguf_tensors.extend(plan.gguf.iter().flat_map(|file| file.report()));
        plan.saved.add(written);
        Ok(plan.saved)
    }

    /// Writes one file to a place that the caller looks after.
    pub(crate) fn write(&self, checkpoint: &Checkpoint, format: Format, sink: &mut dyn Sink) -> Result<Written> {
        self.write_planned(&Plan::new(self, checkpoint, format, Target::NewFile)?, sink)
    }

    fn write_planned(&self, plan: &Plan<'_>, sink: &mut dyn Sink) -> Result<Written> {
        let watch = self.watch.or_current();
        watch.cancel_only().during(|| plan.write(&plan.contents, Some(sink), &|progress| watch.advance(progress)))
    }
}
