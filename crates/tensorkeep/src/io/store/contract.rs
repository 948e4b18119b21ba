//! A place that holds files which are each written whole or not at all.

use std::{
    any::Any,
    fs::{self, File, TryLockError},
    path::PathBuf,
};

use super::{
    atomic::{AtomicFile, TEMPORARY_PREFIX},
    disk,
};
use crate::{
    base::{ErrorKind, Result},
    io::{Folder, LocalFolder, Sink},
};

pub(crate) const LOCK_NAME: &str = ".tensorkeep.lock";

/// A file that doesn't exist until it is committed.
pub(crate) trait NewFile: Sink {
    fn commit(self: Box<Self>) -> Result<()>;
}

/// Paths are relative, with `/` between their parts.
pub(crate) trait Store: Send + Sync {
    fn reader(&self) -> Result<Box<dyn Folder>>;

    /// Starts a file that will replace any other at `path`.
    fn create(&self, path: &str) -> Result<Box<dyn NewFile>>;

    /// Removes a file, which need not exist.
    fn remove(&self, path: &str) -> Result<()>;

    /// Removes what a killed writer left half written in a folder, and then the folder if it is empty.
    fn tidy(&self, folder: &str) -> Result<()>;

    /// Keeps other writers out until the result is dropped, or its process dies.
    fn lock(&self) -> Result<Box<dyn Any + Send + Sync>>;

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let mut file = self.create(path)?;
        file.append(bytes)?;
        file.commit()
    }
}

pub(crate) struct LocalStore(pub(crate) PathBuf);

impl NewFile for AtomicFile {
    fn commit(self: Box<Self>) -> Result<()> {
        (*self).commit()
    }
}

impl Store for LocalStore {
    fn reader(&self) -> Result<Box<dyn Folder>> {
        Ok(Box::new(LocalFolder::new(&self.0)?))
    }

    fn create(&self, path: &str) -> Result<Box<dyn NewFile>> {
        let path = self.0.join(path);
        disk::create_folder(disk::folder_of(&path))?;
        Ok(Box::new(AtomicFile::create(&path, true)?))
    }

    fn remove(&self, path: &str) -> Result<()> {
        Ok(disk::remove_file(&self.0.join(path))?)
    }

    fn tidy(&self, folder: &str) -> Result<()> {
        let (folder, mut is_empty) = (self.0.join(folder), true);
        let Ok(entries) = folder.read_dir() else { return Ok(()) };
        for entry in entries {
            let entry = entry?;
            match entry
                .file_name()
                .to_str()
                .is_some_and(|name| name.starts_with(TEMPORARY_PREFIX) && name.ends_with(".tmp"))
            {
                true => disk::remove_file(&entry.path())?,
                false => is_empty = false,
            }
        }
        if is_empty {
            disk::change(|| fs::remove_dir(folder))?;
        }
        Ok(())
    }

    fn lock(&self) -> Result<Box<dyn Any + Send + Sync>> {
        disk::create_folder(&self.0)?;
        let file = File::options().create(true).append(true).open(self.0.join(LOCK_NAME))?;
        match file.try_lock() {
            Ok(()) => Ok(Box::new(file)),
            Err(TryLockError::WouldBlock) => Err(ErrorKind::Locked.into()),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}
