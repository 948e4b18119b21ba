//! What a caller can ask of a save.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::sync::atomic::AtomicBool;

use tensorkeep_core::base::{Progress, Watch};
use tensorkeep_formats::Format;

/// How to save a checkpoint, when the defaults won't do.
#[derive(Clone, Debug)]
pub struct SaveOptions {
    pub(super) format: Option<Format>,
    pub(super) overwrite: bool,
    pub(super) max_shard_size: Option<u64>,
    pub(super) part: Option<(usize, usize)>,
    pub(super) dedupe: bool,
    pub(super) keep_structure: bool,
    /// Unless it is set, the plan decides.
    pub(super) values: Option<bool>,
    pub(super) include: Vec<String>,
    pub(super) watch: Watch,
    #[cfg(feature = "gguf-models")]
    pub(super) quantization: Option<crate::Quantization>,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self {
            format: None,
            overwrite: true,
            max_shard_size: None,
            part: None,
            dedupe: false,
            keep_structure: false,
            values: None,
            include: Vec::new(),
            watch: Watch::new(),
            #[cfg(feature = "gguf-models")]
            quantization: None,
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

    /// Sets the type of a GGUF, which otherwise has the weights' own floats. It is an error for any other format.
    ///
    /// ```no_run
    /// use tensorkeep::{Checkpoint, Quantization, Rules, SaveOptions};
    ///
    /// let tuned = Checkpoint::open("base")?.apply(&Rules::new().lora(&Checkpoint::open("adapter")?))?;
    /// let saved = SaveOptions::new().quantize(Quantization::Q4_K_M).save(&tuned, "tuned.gguf")?;
    /// for tensor in &saved.gguf_tensors {
    ///     println!("{} is {}, and off by {:?}", tensor.name, tensor.stored_as, tensor.error);
    /// }
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    #[cfg(feature = "gguf-models")]
    #[must_use]
    pub fn quantize(self, quantization: crate::Quantization) -> Self {
        Self { quantization: Some(quantization), ..self }
    }

    /// Sets whether an existing checkpoint is replaced. It is by default.
    #[must_use]
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Saves a model's folder of safetensors shards with an index, each with at most `bytes` of tensors or else only one.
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
    /// name is under that dict's path. In every format, what would be left behind is an error.
    #[must_use]
    pub fn keep_structure(self, keep_structure: bool) -> Self {
        Self { keep_structure, ..self }
    }

    /// Sets whether all the [values](crate::Checkpoint::values) that are not tensors are written, or none.
    ///
    /// By default those that your program set are, and those that were read from a file are not, since training
    /// arguments can hold paths and tokens. A save that keeps a file's structure, or replaces the file, keeps them all.
    #[must_use]
    pub fn values(self, values: bool) -> Self {
        Self { values: Some(values), ..self }
    }

    /// Also copies the files that match `glob` into a model's folder, which otherwise gets only those that its libraries
    /// read, a model card and a licence. A hidden file matches only a glob that has its leading dot.
    #[must_use]
    pub fn include(mut self, glob: impl Into<String>) -> Self {
        self.include.push(glob.into());
        self
    }

    /// Like [`Watch::progress`], for this save.
    #[must_use]
    pub fn progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { watch: self.watch.progress(report), ..self }
    }

    /// Like [`Watch::cancel_on`], for this save. One that is cancelled leaves nothing behind.
    #[must_use]
    pub fn cancel_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { watch: self.watch.cancel_on(flag), ..self }
    }

    #[cfg(feature = "save")]
    pub(super) fn wants_shards(&self) -> bool {
        self.max_shard_size.is_some() || self.part.is_some() || self.format == Some(Format::Sharded)
    }
}
