//! A file that appears whole or not at all.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};

use super::disk::{self, DiskFile, folder_of};
use crate::{
    base::{Error, ErrorKind, Result, invalid},
    io::Sink,
};

pub(super) const TEMPORARY_PREFIX: &str = ".tensorkeep-";

/// Bytes on their way to `path`, in a temporary file beside it that is removed unless committed.
pub(crate) struct AtomicFile {
    file: BufWriter<DiskFile>,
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
        let create = |path: &Path| disk::change(|| File::create_new(path));
        let temporary: NamedTempFile =
            tempfile::Builder::new().prefix(TEMPORARY_PREFIX).suffix(".tmp").make_in(folder_of(path), create)?;
        let (file, temporary) = temporary.into_parts();
        if let Ok(replaced) = path.metadata() {
            file.set_permissions(replaced.permissions())?;
        }
        Ok(Self {
            file: BufWriter::with_capacity(256 << 10, DiskFile::new(file)),
            temporary,
            path: path.into(),
            overwrite,
        })
    }

    /// Replaces the file at `path` with `bytes`.
    pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = Self::create(path, true)?;
        file.append(bytes)?;
        file.commit()
    }

    /// Syncs the data, renames the file into place, and syncs the new name.
    pub(crate) fn commit(self) -> Result<()> {
        self.file.into_inner().map_err(io::Error::from)?.sync()?;
        let rename = if self.overwrite { TempPath::persist } else { TempPath::persist_noclobber };
        disk::change(|| Ok(rename(self.temporary, &self.path)?)).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => ErrorKind::AlreadyExists.into(),
            _ => Error::from(error),
        })?;
        Ok(disk::sync_folder(folder_of(&self.path))?)
    }
}

impl Sink for AtomicFile {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all(bytes)?)
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.flush()?;
        Ok(self.file.get_mut().write_at_start(bytes)?)
    }
}
