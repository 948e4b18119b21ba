//! A place that holds files which are each written whole or not at all.

use std::any::Any;

use crate::{
    base::Result,
    io::{Folder, Sink},
};

/// A file that doesn't exist until it is committed.
pub trait NewFile: Sink {
    fn commit(self: Box<Self>) -> Result<()>;
}

/// A lock, which is held until this is dropped or its process dies.
pub type Lock = Box<dyn Any + Send + Sync>;

/// Paths are relative, with `/` between their parts.
pub trait Store: Send + Sync {
    fn reader(&self) -> Result<Box<dyn Folder>>;

    /// Starts a file that will replace any other at `path`.
    fn create(&self, path: &str) -> Result<Box<dyn NewFile>>;

    /// Removes a file, which need not exist.
    fn remove(&self, path: &str) -> Result<()>;

    /// Removes what a killed writer left half written in a folder, and then the folder if it is empty.
    fn tidy(&self, folder: &str) -> Result<()>;

    /// Takes the lock that is kept in the file `name`, or fails with `Locked` if another writer has it.
    fn lock(&self, name: &str) -> Result<Lock>;

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let mut file = self.create(path)?;
        file.append(bytes)?;
        file.commit()
    }
}
