//! Opening a checkpoint of any format.

#[cfg(feature = "std")]
use std::path::Path;

#[cfg(feature = "std")]
use tensorkeep_core::io::{
    FolderSource, MapPermit, SuppliedFolder,
    location::{self, Found},
};
use tensorkeep_core::{
    base::{Limits, Result, Warning},
    io::{Source, Window},
};
use tensorkeep_formats as formats;
use tensorkeep_formats::{Contents, Opening};

#[cfg(feature = "std")]
use super::place;
use crate::checkpoint::Checkpoint;

impl Checkpoint {
    /// Opens a checkpoint of any format, which is told by its content. Only the index is read.
    ///
    /// `path` may also be a folder, or the index of its shards. Of a folder's several checkpoints it takes the one that
    /// `from_pretrained` would. With the feature `remote` it may be `hf://owner/repo[@revision][/path]`, or an
    /// `https://`, `s3://`, `gs://` or `az://` URL.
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
    #[cfg(feature = "std")]
    map_permit: Option<MapPermit>,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            checksums: true,
            all_tensors: false,
            lenient: false,
            hub_cache: None,
            #[cfg(feature = "std")]
            map_permit: None,
        }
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

    /// Sets whether tensors are mapped from their files instead of copied, which makes a first load much faster.
    ///
    /// It holds for every local file and folder, and for the Hub's cache. Checksums are still checked. A tensor that is
    /// small, misaligned, compressed, cast or rearranged is copied as usual.
    ///
    /// ```no_run
    /// // SAFETY: nothing writes to the model's files while this program runs.
    /// let options = unsafe { tensorkeep::OpenOptions::new().mmap(true) };
    /// let weights = options.open("model/")?.read_all()?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Nothing may write to or truncate the files while a value that was read from them is alive: the value would
    /// change, or the process would be killed. Deleting a file is fine, and so is saving over it with tensorkeep.
    #[cfg(feature = "std")]
    #[allow(unsafe_code)]
    #[must_use]
    pub unsafe fn mmap(mut self, map: bool) -> Self {
        // SAFETY: the caller makes the same promise.
        self.map_permit = map.then(|| unsafe { MapPermit::new() });
        self
    }

    /// Opens the checkpoint at `path`.
    #[cfg(feature = "std")]
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Checkpoint> {
        let name = location::display_name(path.as_ref());
        let found = place::find(path.as_ref()).map_err(|error| error.in_file(Some(&name)))?;
        self.open_found(found, &name, &self.opening())
    }

    /// The one way in for whatever has a place. `name` is what errors call a folder.
    #[cfg(feature = "std")]
    pub(super) fn open_found(&self, found: Found, name: &str, opening: &Opening) -> Result<Checkpoint> {
        let found = self.map_permit.into_iter().fold(found, Found::mappable);
        let mut checkpoint = self.finish(match found {
            Found::File(file, folder) => formats::open_file(&file, folder, opening)?,
            Found::Folder(folder) => formats::open_folder(folder, Some(name), opening)?,
        })?;
        if let (Some(true), Some(folder)) = (self.hub_cache, &checkpoint.contents.origin.folder) {
            folder.keep_opened(u64::MAX)?;
        }
        if self.map_permit.is_some() {
            warn_of_misalignment(&mut checkpoint);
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
        warn_of_misalignment(&mut checkpoint);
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

    fn open_alone(&self, file: &Window) -> Result<Checkpoint> {
        let mut contents = formats::read(file, &self.opening())?;
        formats::warn_of_piece(&mut contents);
        self.finish(contents)
    }

    fn finish(&self, mut contents: Contents) -> Result<Checkpoint> {
        if self.all_tensors {
            formats::name_all_tensors(&mut contents, &self.opening()).map_err(|error| contents.blame(error))?;
        }
        let mut checkpoint = Checkpoint::opened(contents)?;
        checkpoint.declines_hub_cache = self.hub_cache == Some(false);
        Ok(checkpoint)
    }
}

fn warn_of_misalignment(checkpoint: &mut Checkpoint) {
    let count = checkpoint.tensors().iter().filter(|tensor| tensor.is_misaligned()).count();
    if count > 0 {
        checkpoint.warn(Warning::Misaligned { count });
    }
}
