//! Opening a checkpoint of any format.

use alloc::string::String;
#[cfg(feature = "std")]
use std::path::Path;

#[cfg(feature = "pytorch")]
use crate::formats::pytorch;
use crate::{
    checkpoint::Checkpoint,
    error::Result,
    formats::{
        burn::burnpack,
        detect::{Container, detect},
        opening::Opening,
        safetensors,
    },
    limits::Limits,
    source::{Source, Window},
};

impl Checkpoint {
    /// Opens a checkpoint of any format, which is told by its content. Only the index is read.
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
pub struct OpenOptions(Opening);

impl Default for OpenOptions {
    fn default() -> Self {
        Self(Opening { limits: Limits::default(), checksums: true })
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
        self.0.limits = limits;
        self
    }

    /// Sets whether reads check the file's checksums. They do by default.
    #[must_use]
    pub fn checksums(mut self, check: bool) -> Self {
        self.0.checksums = check;
        self
    }

    /// Opens the checkpoint at `path`.
    #[cfg(feature = "std")]
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Checkpoint> {
        self.open_source(crate::source::FileSource::open(path.as_ref())?)
    }

    /// Opens a checkpoint that is in memory.
    pub fn open_bytes(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Checkpoint> {
        self.open_window(&Window::memory(bytes))
    }

    /// Opens the checkpoint that `source` holds.
    pub fn open_source(&self, source: impl Source) -> Result<Checkpoint> {
        self.open_window(&Window::new(source))
    }

    fn open_window(&self, file: &Window) -> Result<Checkpoint> {
        let mut checkpoint = read(file, &self.0).map_err(|error| error.in_file(file.name()))?;
        checkpoint.origin.file = file.name().map(String::from);
        Ok(checkpoint)
    }
}

fn read(file: &Window, opening: &Opening) -> Result<Checkpoint> {
    match detect(file)? {
        Container::Safetensors => safetensors::read(file, opening),
        Container::Burnpack => burnpack::read(file, opening),
        #[cfg(feature = "burn-records")]
        Container::BurnRecord => crate::formats::burn::record::read(file, opening),
        #[cfg(feature = "gguf")]
        Container::Gguf => crate::formats::gguf::read(file, opening),
        #[cfg(feature = "pytorch")]
        Container::Zip => pytorch::read_zip(file, opening),
        #[cfg(feature = "pytorch")]
        Container::Tar => pytorch::read_tar(file, opening),
        #[cfg(feature = "pytorch")]
        Container::Pickle => pytorch::read_stream(file, opening),
        #[cfg(not(feature = "pytorch"))]
        _ => Err(crate::error::unsupported!("reading this file needs tensorkeep's `pytorch` feature")),
    }
}
