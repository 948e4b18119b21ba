//! The `Source` trait, and its simplest implementation.

use crate::base::{ErrorKind, Result};

/// Bytes that can be read at any offset, from many threads at once.
///
/// Implement it to open a checkpoint that lies in an archive, in flash memory or behind a protocol of your own, and
/// pass it to `OpenOptions::open_source`.
pub trait Source: Send + Sync + 'static {
    /// The number of bytes. It must not change.
    fn size(&self) -> u64;

    /// Fills all of `buffer` from `offset`. The library never asks for bytes past [`size`](Self::size).
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()>;

    /// What errors call this source.
    fn name(&self) -> Option<&str> {
        None
    }

    /// All the bytes, if they are in memory. Aligned tensors then borrow them instead of copying.
    fn as_bytes(&self) -> Option<&[u8]> {
        None
    }

    /// Says that this range is about to be read, after those announced before it. A source whose reads are slow to
    /// start can fetch it ahead, and returns `true` to hear of more.
    fn will_read(&self, _offset: u64, _len: u64) -> bool {
        false
    }

    /// Whether reads are much cheaper in ascending order, as in a compressed stream.
    fn is_sequential(&self) -> bool {
        false
    }

    /// If the byte at `offset` lies in a file on disk, that file, and where in it.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    fn on_disk(&self, _offset: u64) -> Result<Option<(std::sync::Arc<std::fs::File>, u64)>> {
        Ok(None)
    }

    /// It has one if tensors may be mapped from [`on_disk`](Self::on_disk)'s file.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    fn map_permit(&self) -> Option<super::MapPermit> {
        None
    }
}

/// Bytes in memory.
pub(super) struct Memory<T>(pub T);

impl<T: AsRef<[u8]> + Send + Sync + 'static> Source for Memory<T> {
    fn size(&self) -> u64 {
        self.0.as_ref().len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let wanted = usize::try_from(offset).ok().and_then(|start| self.0.as_ref().get(start..)?.get(..buffer.len()));
        buffer.copy_from_slice(wanted.ok_or(ErrorKind::Truncated { missing: None })?);
        Ok(())
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        Some(self.0.as_ref())
    }
}
