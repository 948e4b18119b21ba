//! A file that appears whole or not at all.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};

use super::output::Sink;
use crate::error::{Error, ErrorKind, Result, invalid};

pub(super) const TEMPORARY_PREFIX: &str = ".tensorkeep-";

/// Bytes on their way to `path`, in a temporary file beside it that is removed unless committed.
pub(crate) struct AtomicFile {
    file: BufWriter<File>,
    temporary: TempPath,
    path: PathBuf,
    overwrite: bool,
}

impl AtomicFile {
    /// Refuses a path that must not be replaced.
    pub(crate) fn check(path: &Path, overwrite: bool) -> Result<()> {
        if !overwrite && path.symlink_metadata().is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        match path.metadata() {
            Ok(replaced) if !replaced.is_file() => Err(invalid!("it exists, and is not a regular file")),
            _ => Ok(()),
        }
    }

    pub(crate) fn create(path: &Path, overwrite: bool) -> Result<Self> {
        Self::check(path, overwrite)?;
        // Created like any other file, so that the umask decides its permissions.
        let create = |path: &Path| File::create_new(path);
        let temporary: NamedTempFile =
            tempfile::Builder::new().prefix(TEMPORARY_PREFIX).suffix(".tmp").make_in(folder_of(path), create)?;
        let (file, temporary) = temporary.into_parts();
        if let Ok(replaced) = path.metadata() {
            file.set_permissions(replaced.permissions())?;
        }
        Ok(Self { file: BufWriter::with_capacity(256 << 10, file), temporary, path: path.into(), overwrite })
    }

    /// Replaces the file at `path` with `bytes`.
    pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = Self::create(path, true)?;
        file.append(bytes)?;
        file.commit()
    }

    /// Syncs the data, renames the file into place, and syncs the new name.
    pub(crate) fn commit(self) -> Result<()> {
        self.file.into_inner().map_err(io::Error::from)?.sync_all()?;
        let renamed = match self.overwrite {
            true => self.temporary.persist(&self.path),
            false => self.temporary.persist_noclobber(&self.path),
        };
        renamed.map_err(|failure| match failure.error.kind() {
            io::ErrorKind::AlreadyExists => ErrorKind::AlreadyExists.into(),
            _ => Error::from(failure.error),
        })?;
        sync_folder(folder_of(&self.path))
    }
}

impl Sink for AtomicFile {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all(bytes)?)
    }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Only Unix can open a folder to sync it, and not on every file system.
pub(super) fn sync_folder(folder: &Path) -> Result<()> {
    if !cfg!(unix) {
        return Ok(());
    }
    match File::open(folder)?.sync_all() {
        Err(error) if !matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}
