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
