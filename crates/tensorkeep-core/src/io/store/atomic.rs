//! A file that appears whole or not at all.

use std::{
    io,
    path::{Path, PathBuf},
};

use tempfile::TempPath;

use super::disk::{self, DiskFile, folder_of};
use crate::{
    base::{ErrorKind, Result, invalid},
    io::Sink,
};

pub(super) const TEMPORARY_PREFIX: &str = ".tensorkeep-";
pub(super) const TEMPORARY_SUFFIX: &str = ".tmp";

/// Bytes on their way to `path`, in a temporary file beside it that is removed unless committed.
pub struct AtomicFile {
    file: DiskFile,
    temporary: TempPath,
    path: PathBuf,
    overwrite: bool,
}

impl AtomicFile {
    /// Refuses a path that can't or must not be written.
    pub fn check(path: &Path, overwrite: bool) -> Result<()> {
        if !overwrite && is_taken(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if path.exists() && !path.is_file() {
            return Err(invalid!("it exists, and is not a regular file"));
        }
        Ok(disk::check_writable(folder_of(path))?)
    }

    /// Call [`check`](Self::check) first, for a refusal that comes early and names its cause.
    pub fn create(path: &Path, overwrite: bool) -> Result<Self> {
        let (file, temporary) = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .suffix(TEMPORARY_SUFFIX)
            .make_in(folder_of(path), |temporary| DiskFile::create(temporary, path))
            .map_err(|error| disk::blame_folder(folder_of(path), &error))?
            .into_parts();
        Ok(Self { file, temporary, path: path.into(), overwrite })
    }

    /// Syncs the data, renames the file into place, and syncs the new name.
    pub fn commit(self) -> Result<()> {
        // This also closes the file, since some bucket mounts can't rename an open one.
        self.file.finish()?;
        if self.overwrite {
            rename_over(self.temporary, &self.path)?;
        } else {
            rename_if_free(self.temporary, &self.path)?;
        }
        Ok(disk::sync_folder(folder_of(&self.path))?)
    }
}

fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The standard library's rename, unlike `TempPath::persist`, replaces a file that is open on Windows too.
fn rename_over(mut temporary: TempPath, path: &Path) -> io::Result<()> {
    disk::rename(&temporary, path)?;
    temporary.disable_cleanup(true);
    Ok(())
}

fn rename_if_free(temporary: TempPath, path: &Path) -> Result<()> {
    let Err(failure) = disk::change(|| Ok(temporary.persist_noclobber(path)))? else { return Ok(()) };
    if is_taken(path) {
        return Err(ErrorKind::AlreadyExists.into());
    }
    // Without `RENAME_NOREPLACE` or hard links, looking first is the best that can be done.
    Ok(rename_over(failure.path, path)?)
}

impl Sink for AtomicFile {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.append(bytes)
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.rewrite_start(bytes)
    }
}
