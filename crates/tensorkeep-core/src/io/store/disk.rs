//! Every call that changes the disk during a save, so that tests can make each of them fail.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Seek, Write},
    path::Path,
};

use super::access;
#[cfg(feature = "faults")]
use super::faults::point;
use crate::{base::Result, io::Sink};

#[cfg(not(feature = "faults"))]
fn point() -> io::Result<()> {
    Ok(())
}

/// A new file being written.
pub struct DiskFile(BufWriter<Unbuffered>);

impl DiskFile {
    /// Creates `path` with the mode and the owner of `replaced`, if that exists.
    pub(super) fn create(path: &Path, replaced: &Path) -> io::Result<Self> {
        let file = change(|| access::create_like(path, replaced))?;
        Ok(Self(BufWriter::with_capacity(256 << 10, Unbuffered { file, written: 0, started: 0 })))
    }

    /// Syncs the file through the handle that wrote it, as Windows requires, and closes it.
    pub fn finish(self) -> io::Result<()> {
        let Unbuffered { file, .. } = self.0.into_inner()?;
        change(|| file.sync_all())
    }
}

impl Sink for DiskFile {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write_all(bytes)?)
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.flush()?;
        self.0.get_mut().file.rewind()?;
        self.append(bytes)
    }
}

struct Unbuffered {
    file: File,
    written: u64,
    /// How much the disk has been told to start on.
    started: u64,
}

impl Unbuffered {
    /// Lets the disk work while more is being made, instead of leaving it all to the final sync.
    fn start_writing_back(&mut self) {
        const BATCH: u64 = 8 << 20;
        if self.written - self.started >= BATCH {
            // This advice starts the write of dirty pages, and drops none of them.
            #[cfg(target_os = "linux")]
            let _only_advice = rustix::fs::fadvise(
                &self.file,
                self.started,
                (self.written - self.started).try_into().ok(),
                rustix::fs::Advice::DontNeed,
            );
            self.started = self.written;
        }
    }
}

impl Write for Unbuffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = change(|| self.file.write(bytes))?;
        self.written += len as u64;
        self.start_writing_back();
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs a call that changes the disk.
pub(super) fn change<T>(call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    point()?;
    call()
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    change(|| fs::rename(from, to))
}

/// Removes a file, which need not exist.
pub(super) fn remove_file(path: &Path) -> io::Result<()> {
    match change(|| fs::remove_file(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Makes a folder, and any above it, so that they last.
pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_folder(folder_of(folder))?;
    change(|| fs::create_dir_all(folder))?;
    sync_folder(folder_of(folder))
}

/// Only Unix can open a folder to sync it, and not on every file system, nor one that may be written but not read.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};

    if !cfg!(unix) {
        return Ok(());
    }
    match change(|| File::open(folder)?.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        synced => synced,
    }
}

/// Syncs a folder, and each one inside it.
pub(super) fn sync_tree(folder: &Path) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_tree(&entry.path())?;
        }
    }
    sync_folder(folder)
}

/// Refuses a folder that files can't be made in, as far as the system tells without making one.
pub(super) fn check_writable(folder: &Path) -> io::Result<()> {
    if !folder.metadata().map_err(|error| blame_folder(folder, &error))?.is_dir() {
        return Err(blame_folder(folder, &io::ErrorKind::NotADirectory.into()));
    }
    #[cfg(unix)]
    {
        use rustix::{
            fs::{Access, AtFlags, CWD, accessat},
            io::Errno,
        };
        let allowed = accessat(CWD, folder, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS);
        if let Err(refusal @ (Errno::ACCESS | Errno::ROFS)) = allowed {
            return Err(blame_folder(folder, &refusal.into()));
        }
    }
    Ok(())
}

/// For an error in making something in `folder`. Its own text may name a temporary file, which means nothing to a user.
pub(super) fn blame_folder(folder: &Path, error: &io::Error) -> io::Error {
    let (kind, name) = (error.kind(), folder.display());
    match kind {
        io::ErrorKind::NotFound if !folder.exists() => {
            io::Error::new(kind, format!("the folder `{name}` doesn't exist; make it first"))
        }
        _ => io::Error::new(kind, format!("can't write in the folder `{name}`: {kind}")),
    }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
