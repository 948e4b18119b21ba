//! Temporary files for bytes that will be read again, and that memory has no room for.

use std::{
    fs::File,
    io::{self, Write},
    process,
    sync::{Arc, Weak},
};

use super::file::read_exact_at;

/// A file only grows, so a new one is begun after this many bytes, and the old one can go.
const FILE_BYTES: u64 = 512 << 20;

/// Its files have no names, and each is gone once all that was put in it is dropped.
#[derive(Default)]
pub struct Spill {
    file: Weak<File>,
    len: u64,
    /// A forked child shares the file, and so has to write to another.
    process: u32,
}

/// Some bytes in a [`Spill`].
#[derive(Clone)]
pub struct Spilled {
    file: Arc<File>,
    start: u64,
}

impl Spill {
    pub fn put(&mut self, bytes: &[u8]) -> io::Result<Spilled> {
        let has_room = self.len < FILE_BYTES && self.process == process::id();
        let file = match self.file.upgrade().filter(|_| has_room) {
            Some(file) => file,
            None => {
                let file = Arc::new(tempfile::Builder::new().append(true).tempfile()?.into_file());
                *self = Self { file: Arc::downgrade(&file), len: 0, process: process::id() };
                file
            }
        };
        let spilled = Spilled { file, start: self.len };
        self.extend(&spilled, bytes).map(|()| spilled)
    }

    /// Adds to the bytes that were put last.
    pub fn extend(&mut self, last: &Spilled, bytes: &[u8]) -> io::Result<()> {
        // After a failure, nobody knows how long the file is.
        (&*last.file).write_all(bytes).inspect_err(|_| self.file = Weak::new())?;
        self.len += bytes.len() as u64;
        Ok(())
    }
}

impl Spilled {
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        read_exact_at(&self.file, self.start + offset, buffer)
    }
}
