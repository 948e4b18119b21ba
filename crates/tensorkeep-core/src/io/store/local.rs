//! A folder on disk, as a store.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    atomic::{AtomicFile, TEMPORARY_PREFIX, TEMPORARY_SUFFIX},
    contract::{Lock, NewFile, Store},
    disk,
    lock::LockFile,
};
use crate::{
    base::{Result, invalid},
    io::{Folder, LocalFolder},
};

/// The folder is made when the first file is.
pub struct LocalStore {
    path: PathBuf,
}

impl LocalStore {
    /// The path is made absolute, so that a later change of directory doesn't move the store.
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self { path: std::path::absolute(path)? })
    }

    /// Refuses a path that is no folder to write in, and can't become one without making those above it.
    pub fn check(folder: &Path) -> Result<()> {
        // A file would not be found under its name with a `/` after it.
        let folder = folder.components().as_path();
        if !folder.exists() {
            return Ok(disk::check_writable(disk::folder_of(folder))?);
        }
        if !folder.is_dir() {
            return Err(invalid!("it exists, and is not a folder"));
        }
        Ok(disk::check_writable(folder)?)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the file `name` a second name, in place of any file that has it. Fails where there are no hard links.
    pub fn link(&self, name: &str, second_name: &str) -> Result<()> {
        let link = self.path.join(second_name);
        disk::remove_file(&link)?;
        Ok(disk::change(|| fs::hard_link(self.path.join(name), &link))?)
    }

    /// Makes the folder's new names last.
    pub fn sync(&self) -> Result<()> {
        Ok(disk::sync_folder(&self.path)?)
    }
}

impl NewFile for AtomicFile {
    fn commit(self: Box<Self>) -> Result<()> {
        (*self).commit()
    }
}

impl Store for LocalStore {
    fn reader(&self) -> Result<Box<dyn Folder>> {
        Ok(Box::new(LocalFolder::new(&self.path)?))
    }

    fn create(&self, path: &str) -> Result<Box<dyn NewFile>> {
        let path = self.path.join(path);
        disk::create_folder(disk::folder_of(&path))?;
        Ok(Box::new(AtomicFile::create(&path, true)?))
    }

    fn remove(&self, path: &str) -> Result<()> {
        Ok(disk::remove_file(&self.path.join(path))?)
    }

    fn tidy(&self, folder: &str) -> Result<()> {
        let folder = self.path.join(folder);
        let Ok(entries) = folder.read_dir() else { return Ok(()) };
        let mut is_empty = true;
        for entry in entries {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(is_temporary) {
                disk::remove_file(&entry.path())?;
            } else {
                is_empty = false;
            }
        }
        if is_empty {
            disk::change(|| fs::remove_dir(folder))?;
        }
        Ok(())
    }

    fn lock(&self, name: &str) -> Result<Lock> {
        disk::create_folder(&self.path)?;
        Ok(Box::new(LockFile::take(self.path.join(name))?))
    }
}

fn is_temporary(name: &str) -> bool {
    name.starts_with(TEMPORARY_PREFIX) && name.ends_with(TEMPORARY_SUFFIX)
}
