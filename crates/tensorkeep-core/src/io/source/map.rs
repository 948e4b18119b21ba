//! A memory-mapped file.
#![allow(unsafe_code)]

use std::{fs::File, path::Path};

use memmap2::{Mmap, MmapOptions};

use super::{
    Window,
    contract::{Source, copy_from},
};
use crate::base::{Error, Result};

/// A file mapped into memory. Aligned tensors that need no conversion are read from it without any copy.
///
/// Pass it to `OpenOptions::open_source`. If the file's writer left tensors
/// misaligned, they are copied, and the checkpoint has a `Warning::Misaligned`.
#[derive(Debug)]
pub struct MappedFile {
    map: Mmap,
    name: String,
}

impl MappedFile {
    /// Maps the file at `path`.
    ///
    /// # Safety
    ///
    /// Nothing may write to the file or shorten it while this map, or any tensor read from it, is alive: values would
    /// change underfoot, or the process would be killed. Replacing or deleting the path is fine.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        // SAFETY: the caller promises that the file stays as it is.
        match File::open(path).and_then(|file| unsafe { Mmap::map(&file) }) {
            Ok(map) => Ok(Self { map, name }),
            Err(error) => Err(Error::from(error).in_file(Some(&name))),
        }
    }
}

impl Source for MappedFile {
    fn size(&self) -> u64 {
        self.map.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        copy_from(&self.map, offset, buffer)
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        Some(&self.map)
    }
}

impl Window {
    /// Maps its bytes as private pages: writing to one copies it, and never changes the file.
    ///
    /// It is `None` unless they lie in a file on disk that the system can map.
    ///
    /// # Safety
    ///
    /// As for [`MappedFile::open`].
    pub unsafe fn map_private(&self) -> Result<Option<impl AsMut<[u8]> + Send + Sync + use<>>> {
        let (Some((file, start)), Ok(len)) = (self.on_disk(0)?, usize::try_from(self.len())) else { return Ok(None) };
        // SAFETY: the caller promises that the file stays as it is.
        Ok(unsafe { MmapOptions::new().offset(start).len(len).map_copy(&file) }.ok())
    }
}
