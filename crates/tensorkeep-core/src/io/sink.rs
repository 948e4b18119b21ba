//! Bytes on their way out.

use alloc::vec::Vec;

use crate::base::{ErrorKind, Result};

/// Where bytes go.
pub trait Sink {
    /// Says, before anything is appended, about how many bytes will be.
    fn expect(&mut self, _bytes: u64) {}

    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Replaces the bytes of the first `append`, with as many. Nothing is appended afterwards.
    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()>;
}

impl Sink for Vec<u8> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.try_reserve(bytes.len()).map_err(|_| ErrorKind::OutOfMemory { bytes: self.len() + bytes.len() })?;
        self.extend_from_slice(bytes);
        Ok(())
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

/// A writer as a sink, from wherever it stands.
#[cfg(feature = "std")]
pub struct Writing<W> {
    writer: W,
    len: i64,
}

#[cfg(feature = "std")]
impl<W> Writing<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, len: 0 }
    }
}

#[cfg(feature = "std")]
impl<W: std::io::Write + std::io::Seek> Sink for Writing<W> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as i64;
        Ok(self.writer.write_all(bytes)?)
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.seek_relative(-self.len)?;
        self.writer.write_all(bytes)?;
        Ok(self.writer.seek_relative(self.len - bytes.len() as i64)?)
    }
}
