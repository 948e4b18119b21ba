//! A range of a source.

use alloc::{sync::Arc, vec::Vec};

use super::contract::{Memory, Source};
use crate::base::{Error, ErrorKind, Result, memory};

/// A range that is known to lie inside its source. Every read in the library goes through one.
#[derive(Clone)]
pub struct Window {
    source: Arc<dyn Source>,
    start: u64,
    len: u64,
}

impl Window {
    pub fn new(source: impl Source) -> Self {
        Self::shared(Arc::new(source))
    }

    pub fn shared(source: Arc<dyn Source>) -> Self {
        Self { start: 0, len: source.size(), source }
    }

    pub fn memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::new(Memory(bytes))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Where it starts in its source.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// If the byte at `offset` lies in a file on disk, that file, and where in it.
    #[cfg(feature = "std")]
    pub fn on_disk(&self, offset: u64) -> Result<Option<(Arc<std::fs::File>, u64)>> {
        self.source.on_disk(self.start + offset).map_err(|error| error.in_file(self.name()))
    }

    #[cfg(feature = "std")]
    pub fn map_permit(&self) -> Option<super::MapPermit> {
        self.source.map_permit()
    }

    pub fn name(&self) -> Option<&str> {
        self.source.name()
    }

    /// The last part of its name.
    #[cfg(feature = "std")]
    pub fn file_name(&self) -> &str {
        self.name().and_then(|path| path.rsplit(std::path::is_separator).next()).unwrap_or_default()
    }

    pub fn is_sequential(&self) -> bool {
        self.source.is_sequential()
    }

    pub fn will_read(&self, offset: u64, len: u64) -> bool {
        let offset = offset.min(self.len);
        self.source.will_read(self.start + offset, len.min(self.len - offset))
    }

    /// Checks that the first `len` bytes exist, and otherwise says how many are missing.
    pub fn require(&self, len: u64) -> Result<()> {
        match len.checked_sub(self.len) {
            None | Some(0) => Ok(()),
            missing => Err(ErrorKind::Truncated { missing }.into()),
        }
    }

    pub fn slice(&self, offset: u64, len: u64) -> Result<Self> {
        self.check(offset, len)?;
        Ok(Self { source: self.source.clone(), start: self.start + offset, len })
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.check(offset, buffer.len() as u64)?;
        match buffer.is_empty() {
            true => Ok(()),
            false => self.source.read_at(self.start + offset, buffer).map_err(|error| error.in_file(self.name())),
        }
    }

    pub fn array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_at(offset, &mut bytes).map(|()| bytes)
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = memory::zeroed(usize::try_from(self.len).unwrap_or(usize::MAX))?;
        self.read_at(0, &mut bytes).map(|()| bytes)
    }

    /// The bytes, if the source is in memory.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.source.as_bytes()?.get(self.start as usize..)?.get(..self.len as usize)
    }

    fn check(&self, offset: u64, len: u64) -> Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(()),
            _ => Err(Error::from(ErrorKind::Truncated { missing: None }).in_file(self.name())),
        }
    }
}

/// Empty unless the source is in memory.
impl AsRef<[u8]> for Window {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes().unwrap_or_default()
    }
}
