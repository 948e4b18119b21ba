//! Saving a checkpoint in any format.

use alloc::{borrow::Cow, sync::Arc, vec::Vec};
use core::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    base::{ErrorKind, Result},
    checkpoint::{Checkpoint, Value, dedupe},
    formats::{Format, Output, Progress, Saved},
    io::Sink,
};

impl Checkpoint {
    /// The bytes that saving in `format` would write.
    pub fn to_bytes(&self, format: Format) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        SaveOptions::new().write(self, format, Some(&mut bytes)).map(|_| bytes)
    }
}

/// How to save a checkpoint, when the defaults won't do.
#[derive(Clone)]
pub struct SaveOptions {
    pub(crate) format: Option<Format>,
    pub(crate) overwrite: bool,
    pub(crate) max_shard_size: Option<u64>,
    pub(crate) part: Option<(usize, usize)>,
    dedupe: bool,
    #[cfg(feature = "std")]
    pub(super) role: Role,
    pub(crate) keep_structure: bool,
    pub(super) values: bool,
    pub(crate) cancel: Arc<AtomicBool>,
    pub(crate) progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

/// What a checkpoint is saved as, if it goes in a folder.
#[cfg(feature = "std")]
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Weights,
    /// With its side files.
    Model,
    /// A model in a subfolder of a pipeline.
    Component,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self {
            format: None,
            overwrite: true,
            max_shard_size: None,
            part: None,
            dedupe: false,
            #[cfg(feature = "std")]
            role: Role::Weights,
            keep_structure: false,
            values: true,
            cancel: Arc::default(),
            progress: Arc::new(drop),
        }
    }
}

impl SaveOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the format, which otherwise follows from the path's extension.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Sets whether an existing checkpoint is replaced. It is by default.
    #[must_use]
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Saves a folder of safetensors shards with an index, each with at most `bytes` of tensors or else only one.
    #[must_use]
    pub fn max_shard_size(self, bytes: u64) -> Self {
        Self { max_shard_size: Some(bytes), ..self }
    }

    /// Writes only share number `rank`, from 0, of the shards of a folder that `of` independent processes write.
    ///
    /// All must save the same checkpoint with the same options. The index appears once every part is there, and a
    /// part can be run again.
    #[must_use]
    pub fn part(self, rank: usize, of: usize) -> Self {
        Self { part: Some((rank, of)), ..self }
    }

    /// Sets whether tied tensors are stored once. We restore their other names on reading, but other readers don't.
    #[must_use]
    pub fn dedupe(self, dedupe: bool) -> Self {
        Self { dedupe, ..self }
    }

    /// Sets whether the checkpoint is saved in the format and structure that it was opened from. It isn't by default.
    ///
    /// A PyTorch file or a pickle then keeps its nesting and its Python objects, which are written back as they came
    /// and never run, so that a training checkpoint still resumes. A renamed tensor stays in its dict while its new
    /// name is under that dict's path. In every format, what would be left behind is an error and no [`Omission`].
    ///
    /// [`Omission`]: crate::Omission
    #[must_use]
    pub fn keep_structure(self, keep_structure: bool) -> Self {
        Self { keep_structure, ..self }
    }

    /// Sets whether the [values](Checkpoint::values) that are not tensors are written too. They are by default.
    ///
    /// Training arguments can hold paths and tokens. [`Saved::values`] says which were written.
    #[must_use]
    pub fn values(self, values: bool) -> Self {
        Self { values, ..self }
    }

    /// Calls `report` on the saving thread after every few megabytes.
    #[must_use]
    pub fn progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self }
    }

    /// Stops the save, leaving nothing behind, if `flag` is set while tensors are being written.
    #[must_use]
    pub fn cancel_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancel: flag, ..self }
    }

    /// The tensors and values to store.
    pub(crate) fn stored<'a>(&self, checkpoint: &'a Checkpoint, format: Format) -> Result<Cow<'a, Checkpoint>> {
        // PyTorch's format has ties of its own.
        let stores_once = self.dedupe && !self.keep_structure && format != Format::PyTorchZip;
        let mut stored = if stores_once { Cow::Owned(dedupe(checkpoint)?) } else { Cow::Borrowed(checkpoint) };
        // A pickle that keeps its structure is cut down to the subtree as it is written.
        let is_cut_later = self.keep_structure && checkpoint.origin.structure.original.is_some();
        if !self.values || (checkpoint.origin.subtree.is_some() && !is_cut_later) {
            let stored = stored.to_mut();
            stored.values = if self.values { checkpoint.carried_values().into_owned() } else { Value::Null };
            stored.origin.subtree = None;
        }
        Ok(stored)
    }

    /// Writes one file. Without a sink it only checks and counts.
    pub(crate) fn write(
        &self,
        checkpoint: &Checkpoint,
        format: Format,
        mut sink: Option<&mut dyn Sink>,
    ) -> Result<Saved> {
        let checkpoint = &*self.stored(checkpoint, format)?;
        let report = |progress| {
            (self.progress)(progress);
            if self.cancel.load(Ordering::Relaxed) { Err(ErrorKind::Cancelled.into()) } else { Ok(()) }
        };
        if let Some(sink) = &mut sink {
            sink.expect(checkpoint.tensors().iter().map(|tensor| tensor.byte_len()).fold(0, u64::saturating_add));
        }
        let mut output = Output::new(sink.map(|sink| sink as _), &report);
        if self.keep_structure {
            super::structure::write(checkpoint, format, &mut output)?;
        } else {
            format.write(checkpoint, &mut output)?;
        }
        Ok(output.saved)
    }
}

impl fmt::Debug for SaveOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SaveOptions");
        fields.field("format", &self.format).field("overwrite", &self.overwrite).field("dedupe", &self.dedupe);
        fields.field("max_shard_size", &self.max_shard_size).finish_non_exhaustive()
    }
}
