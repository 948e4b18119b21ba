//! Opening a checkpoint of any format.

#[cfg(feature = "std")]
use std::path::Path;

#[cfg(feature = "std")]
use crate::io::{FolderSource, SuppliedFolder};
use crate::{
    base::{Limits, Result},
    checkpoint::{Checkpoint, Warning},
    formats::{self, Opening},
    io::{Source, Window},
};

impl Checkpoint {
    /// Opens a checkpoint of any format, which is told by its content. Only the index is read.
    ///
    /// `path` may also be a folder that holds one checkpoint, or the index of its shards. With the feature
    /// `remote` it may be `hf://owner/repo[@revision][/path]`, or an `https://`, `s3://`, `gs://` or `az://` URL.
    #[cfg(feature = "std")]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        OpenOptions::new().open(path)
    }

    /// Opens a checkpoint that is in memory, such as a `Vec<u8>` or a `&'static [u8]`.
    ///
    /// Tensors that are aligned and need no conversion are read from it without a copy.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        OpenOptions::new().open_bytes(bytes)
    }
}

/// How to open a checkpoint, when the defaults of [`Checkpoint::from_bytes`] and its like won't do.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    limits: Limits,
    checksums: bool,
    all_tensors: bool,
    lenient: bool,
    /// Unless it is set, only a load fills the cache.
    hub_cache: Option<bool>,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self { limits: Limits::default(), checksums: true, all_tensors: false, lenient: false, hub_cache: None }
    }
}

impl OpenOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how much a file may ask for.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets whether reads check the file's checksums. They do by default.
    #[must_use]
    pub fn checksums(mut self, check: bool) -> Self {
        self.checksums = check;
        self
    }

    /// Sets whether the tensors that `state_dict()` leaves out get names too, by their paths among the values.
    ///
    /// They are a module's plain attributes and non-persistent buffers, and a program's constants, such as
    /// `CONSTANTS.0`. A frozen TorchScript module has no others.
    #[must_use]
    pub fn all_tensors(mut self, all: bool) -> Self {
        self.all_tensors = all;
        self
    }

    /// Sets whether a model on the Hub is downloaded into the cache of `huggingface_hub`, so that the next run is local.
    ///
    /// By default that happens when a good part of it is loaded, or read by [`Checkpoint::read_all`]. With `true` it
    /// happens on opening, and with `false` never. A download is checked against the Hub's hash, and resumes.
    #[must_use]
    pub fn hub_cache(mut self, fill: bool) -> Self {
        self.hub_cache = Some(fill);
        self
    }

    /// Opens the checkpoint at `path`.
    #[cfg(feature = "std")]
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Checkpoint> {
        let mut checkpoint = self.finish(formats::open(path.as_ref(), &self.opening())?)?;
        checkpoint.origin.declines_hub_cache = self.hub_cache == Some(false);
        if let (Some(true), Some(files)) = (self.hub_cache, checkpoint.side_files()) {
            files.folder().keep_opened(u64::MAX)?;
        }
        Ok(checkpoint)
    }

    /// Opens a checkpoint that is in memory.
    pub fn open_bytes(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Checkpoint> {
        self.open_alone(&Window::memory(bytes))
    }

    /// Opens the checkpoint that `source` holds.
    pub fn open_source(&self, source: impl Source) -> Result<Checkpoint> {
        let mut checkpoint = self.open_alone(&Window::new(source))?;
        let count = checkpoint.tensors().iter().filter(|tensor| tensor.is_misaligned()).count();
        if count > 0 {
            checkpoint.warn(Warning::Misaligned { count });
        }
        Ok(checkpoint)
    }

    /// Opens the one checkpoint that `folder` holds, such as shards with their index.
    #[cfg(feature = "std")]
    pub fn open_folder(&self, folder: impl FolderSource) -> Result<Checkpoint> {
        let name = folder.name().map(String::from);
        self.finish(formats::open_folder(Box::new(SuppliedFolder::new(folder)), name.as_deref(), &self.opening())?)
    }

    /// The start of one opening, with nothing spent.
    pub(super) fn opening(&self) -> Opening {
        Opening::new(self.limits, self.checksums, self.lenient)
    }

    pub(crate) fn lenient(&self) -> Self {
        Self { lenient: true, ..*self }
    }

    pub(crate) fn open_window(&self, file: &Window) -> Result<Checkpoint> {
        formats::read(file, &self.opening())
    }

    fn open_alone(&self, file: &Window) -> Result<Checkpoint> {
        let mut checkpoint = self.open_window(file)?;
        formats::warn_of_piece(&mut checkpoint);
        self.finish(checkpoint)
    }

    fn finish(&self, mut checkpoint: Checkpoint) -> Result<Checkpoint> {
        if self.all_tensors {
            formats::name_all_tensors(&mut checkpoint, &self.opening()).map_err(|error| checkpoint.blame(error))?;
        }
        Ok(checkpoint)
    }
}
