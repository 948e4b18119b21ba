//! Opening a checkpoint of any format.

use alloc::string::String;
#[cfg(feature = "std")]
use std::path::Path;

use crate::{
    base::{Error, ErrorKind, Limits, Result, unsupported},
    checkpoint::Checkpoint,
    formats::{
        self, Opening,
        detect::{Container, detect},
    },
    io::{Source, Window},
};
#[cfg(feature = "std")]
use crate::{
    formats::folder::{self, sharded},
    io::{
        Folder,
        location::{self, Found},
    },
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
#[derive(Clone, Debug, Default)]
pub struct OpenOptions(Opening);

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
        let name = location::display_name(path.as_ref());
        match location::find(path.as_ref()).map_err(|error| error.in_file(Some(&name)))? {
            Found::File(file, folder) => self.open_in(&file, &*folder),
            Found::Folder(folder) => {
                named(Some(&name), folder::read(&*folder, &self.0, &|file| self.open_window(file)))
            }
        }
    }

    /// Opens a checkpoint that is in memory.
    pub fn open_bytes(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Checkpoint> {
        self.open_window(&Window::memory(bytes))
    }

    /// Opens the checkpoint that `source` holds.
    pub fn open_source(&self, source: impl Source) -> Result<Checkpoint> {
        self.open_window(&Window::new(source))
    }

    pub(crate) fn opening(&self) -> &Opening {
        &self.0
    }

    pub(crate) fn lenient(&self) -> Self {
        Self(Opening { lenient: true, ..self.0 })
    }

    pub(crate) fn open_window(&self, file: &Window) -> Result<Checkpoint> {
        named(file.name(), detect(file).and_then(|container| self.read(container, file)))
    }

    /// Opens a file that may be the index of the shards in `folder`.
    #[cfg(feature = "std")]
    fn open_in(&self, file: &Window, folder: &dyn Folder) -> Result<Checkpoint> {
        let has_name = |end| file.name().is_some_and(|name| name.ends_with(end));
        let read = || match detect(file)? {
            Container::Json if has_name(".json") && file.name().is_some_and(|name| name.contains("index")) => {
                sharded::read(&sharded::Index::read(file, &self.0)?, folder, &self.0, &|shard| self.open_window(shard))
            }
            #[cfg(feature = "pytorch")]
            Container::Pickle if has_name(folder::DISTRIBUTED) => folder::distributed::read(folder, &self.0),
            container => self.read(container, file),
        };
        named(file.name(), read())
    }

    fn read(&self, container: Container, file: &Window) -> Result<Checkpoint> {
        match container {
            #[cfg(feature = "archives")]
            Container::Gzip => {
                formats::containers::gzip::unpack(file, &self.0).and_then(|inner| self.read_as(detect(&inner)?, &inner))
            }
            container => self.read_as(container, file),
        }
    }

    fn read_as(&self, container: Container, file: &Window) -> Result<Checkpoint> {
        let opening = &self.0;
        #[cfg(feature = "numpy")]
        let read_pickle = |file: &Window| self.read_as(Container::Pickle, file);
        let looks_like = |kind| Err(ErrorKind::NotACheckpoint { looks_like: Some(kind) }.into());
        match container {
            Container::Safetensors => formats::safetensors::read(file, opening),
            Container::Burnpack => formats::burn::burnpack::read(file, opening),
            #[cfg(feature = "burn-records")]
            Container::BurnRecord => formats::burn::record::read(file, opening),
            #[cfg(feature = "gguf")]
            Container::Gguf => formats::gguf::read(file, opening),
            #[cfg(feature = "numpy")]
            Container::Npy => formats::numpy::read_npy(file, opening, &read_pickle),
            #[cfg(feature = "archives")]
            Container::Zip => match formats::containers::zip::Archive::open(file, opening)? {
                #[cfg(feature = "numpy")]
                archive if formats::numpy::is_npz(&archive) => {
                    formats::numpy::read_npz(&archive, opening, &read_pickle)
                }
                #[cfg(feature = "pytorch")]
                archive => formats::pytorch::read_zip(&archive, opening),
                #[cfg(not(feature = "pytorch"))]
                _ => Err(left_out(container)),
            },
            #[cfg(feature = "pytorch")]
            Container::Tar => formats::pytorch::read_tar(file, opening),
            #[cfg(feature = "pytorch")]
            Container::Pickle => formats::pytorch::read_stream(file, opening),
            #[cfg(feature = "archives")]
            Container::Gzip => looks_like("gzip inside gzip; unpack it first"),
            Container::Json => looks_like("JSON text"),
            #[allow(unreachable_patterns, reason = "it is reached in a build without some format")]
            _ => Err(left_out(container)),
        }
    }
}

fn named(name: Option<&str>, checkpoint: Result<Checkpoint>) -> Result<Checkpoint> {
    let mut checkpoint = checkpoint.map_err(|error| error.in_file(name))?;
    checkpoint.origin.file = name.map(String::from);
    Ok(checkpoint)
}

fn left_out(container: Container) -> Error {
    unsupported!("this build of tensorkeep lacks the Cargo feature that reads {container:?} files")
}
