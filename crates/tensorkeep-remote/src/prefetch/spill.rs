//! A temporary file for fetched bytes that will be read again, and that memory has no room for.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    sync::{Arc, Mutex, PoisonError},
};

/// The file has no name, and is gone once this and all that was put in it are dropped.
pub(super) struct Spill(Arc<Mutex<File>>);

/// Some bytes in a [`Spill`].
#[derive(Clone)]
pub(super) struct Spilled {
    file: Arc<Mutex<File>>,
    start: u64,
}

impl Spill {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(tempfile::tempfile()?.into())))
    }

    pub(super) fn put(&self, bytes: &[u8]) -> io::Result<Spilled> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes)?;
        Ok(Spilled { file: self.0.clone(), start })
    }
}

impl Spilled {
    pub(super) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.start + offset))?;
        file.read_exact(buffer)
    }
}
