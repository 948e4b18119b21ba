//! The files of a checkpoint that has several.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use super::{file::FileSource, handles::Handles, window::Window};
use crate::base::{Error, ErrorKind, Result, malformed};

pub trait Folder: Send + Sync {
    /// The names of the files directly inside.
    fn list(&self) -> Result<Vec<String>>;

    /// Those of them among which the folder's checkpoint is looked for.
    fn candidates(&self) -> Result<Vec<String>> {
        self.list()
    }

    /// The names of the folders directly inside.
    fn subfolders(&self) -> Result<Vec<String>>;

    fn child(&self, name: &str) -> Result<Box<dyn Folder>>;

    /// The file at a path that stays inside the folder, or `None` if there is none.
    fn open(&self, path: &str) -> Result<Option<Window>>;

    /// Whether a save could replace its files while they are being opened.
    fn can_be_saved_to(&self) -> bool {
        false
    }

    /// Where it is, if it is on disk.
    fn local_path(&self) -> Option<&Path> {
        None
    }

    /// The file at a path that an index gave.
    fn require(&self, path: &str) -> Result<Window> {
        // Links are followed, since the Hub's cache is made of them: only the path itself must stay inside.
        if !stays_inside(path) {
            return Err(malformed!("its index points outside its folder, at `{path}`"));
        }
        self.open_required(path)?.ok_or_else(|| ErrorKind::MissingFile { name: path.into() }.into())
    }

    /// Like [`open`](Self::open), for a file that can't be done without, and so is worth a longer search.
    fn open_required(&self, path: &str) -> Result<Option<Window>> {
        self.open(path)
    }

    /// Downloads the files that were opened into the Hub's cache, if `wanted` bytes are a good part of them.
    fn keep_opened(&self, _wanted: u64) -> Result<()> {
        Ok(())
    }

    /// The cached commit that this folder is of, if the Hub could not say whether a branch is still at it.
    fn unconfirmed_commit(&self) -> Option<UnconfirmedCommit> {
        None
    }
}

#[derive(Clone)]
pub struct UnconfirmedCommit {
    pub commit: String,
    /// What came of asking the Hub.
    pub reason: String,
}

/// Lets a read go on after [`Folder::keep_opened`] found that the cache can't be written, or can't take a file.
pub fn unless_only_the_cache_failed(error: Error) -> Result<()> {
    if matches!(error.kind(), ErrorKind::Io(_) | ErrorKind::Unsupported(_)) { Ok(()) } else { Err(error) }
}

/// Whether a relative path stays below its folder on every system.
pub fn stays_inside(path: &str) -> bool {
    !path.contains(['\\', ':', '\0']) && path.split('/').all(|part| !part.is_empty() && part != "..")
}

pub struct LocalFolder {
    path: PathBuf,
    handles: Handles,
}

impl LocalFolder {
    /// The path is made absolute, so that a later change of directory doesn't lose the files that are not held.
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self { path: std::path::absolute(path.join("."))?, handles: Handles::default() })
    }

    fn names(&self, of_folders: bool) -> Result<Vec<String>> {
        let entries = self.path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        let chosen = entries.iter().filter(|entry| entry.path().is_dir() == of_folders);
        Ok(chosen.filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }
}

impl Folder for LocalFolder {
    fn list(&self) -> Result<Vec<String>> {
        self.names(false)
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        self.names(true)
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(Self::new(&self.path.join(name))?))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        let is_absent =
            |error: &Error| matches!(error.kind(), ErrorKind::Io(cause) if cause.kind() == io::ErrorKind::NotFound);
        let path = self.path.join(path);
        match FileSource::open(&path) {
            Ok(file) => Ok(Some(Window::new(file.kept_open_if(self.handles.take(), path)?))),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn can_be_saved_to(&self) -> bool {
        true
    }

    fn local_path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

/// Files that a program has made, by their names.
pub type MemoryFolder = BTreeMap<String, Window>;

impl Folder for MemoryFolder {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.keys().cloned().collect())
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn child(&self, _: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(Self::new()))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        Ok(self.get(path).cloned())
    }
}
