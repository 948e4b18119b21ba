//! Every call that changes the disk during a save, so that tests can make each of them fail.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    path::Path,
};

#[cfg(test)]
use super::faults::point;

#[cfg(not(test))]
fn point() -> io::Result<()> {
    Ok(())
}

/// A file being written.
pub(super) struct DiskFile {
    file: File,
    written: u64,
    /// How much the disk has been told to start on.
    started: u64,
}

impl DiskFile {
    pub(super) fn new(file: File) -> Self {
        Self { file, written: 0, started: 0 }
    }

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

    pub(super) fn write_at_start(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(0))?;
        self.write_all(bytes)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        point().and_then(|()| self.file.sync_all())
    }
}

impl Write for DiskFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = point().and_then(|()| self.file.write(bytes))?;
        self.written += len as u64;
        self.start_writing_back();
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs a call that creates, renames, links or removes.
pub(super) fn change<T>(call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    point().and_then(|()| call())
}

/// Removes a file, which need not exist.
pub(crate) fn remove_file(path: &Path) -> io::Result<()> {
    change(|| fs::remove_file(path))
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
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

/// Only Unix can open a folder to sync it, and not on every file system.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    if !cfg!(unix) {
        return Ok(());
    }
    match DiskFile::new(File::open(folder)?).sync() {
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
        synced => synced,
    }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
