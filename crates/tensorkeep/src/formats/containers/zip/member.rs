//! One member of a zip archive.

use std::sync::{Arc, OnceLock};

use rawzip::CompressionMethod;

use super::records::LocalHeader;
use crate::{
    base::{Result, malformed, unsupported},
    io::{Inflated, Inflaters, Source, Window},
};

/// A member of up to this size, with its header, takes one read and not two.
const SMALL_MEMBER: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) header: u64,
    /// Where the next member or the directory starts.
    pub(super) limit: u64,
    pub(super) packed_len: u64,
    pub(super) len: u64,
    pub(super) crc: u32,
    pub(super) method: CompressionMethod,
    pub(super) encrypted: bool,
}

impl Member {
    /// The memory that it takes in an archive, and as the source of a storage.
    pub(super) const COST: u64 = 384;

    /// Archivers on Windows have used backslashes.
    pub(super) fn name(bytes: &[u8]) -> Box<str> {
        match str::from_utf8(bytes) {
            Ok(name) if !bytes.contains(&b'\\') => name.into(),
            _ => String::from_utf8_lossy(bytes).replace('\\', "/").into(),
        }
    }

    /// Its unpacked bytes.
    pub(super) fn open(&self, file: &Window, name: &str, inflaters: &Arc<Inflaters>) -> Result<Window> {
        let extent = file.slice(self.header, self.limit - self.header)?;
        let packed = Window::new(Packed { extent, len: self.packed_len, start: OnceLock::new() });
        match self.method {
            _ if self.encrypted => Err(unsupported!("the archive is encrypted; unpack it with its password")),
            CompressionMethod::STORE => Ok(packed),
            CompressionMethod::DEFLATE => Ok(Window::new(Inflated::new(packed, self.len, inflaters))),
            other => Err(unsupported!("`{name}` is compressed with {other}; zip it again with deflate")),
        }
    }

    pub(super) fn check(&self, name: &str) -> Result<()> {
        /// No deflate stream unpacks to more than this many times its size.
        const BEST_RATIO: u64 = 1032;
        let end = self.header.saturating_add(LocalHeader::LEN).saturating_add(self.packed_len);
        let plausible = match self.method {
            CompressionMethod::STORE => self.encrypted || self.len == self.packed_len,
            CompressionMethod::DEFLATE => self.len / BEST_RATIO <= self.packed_len,
            _ => true,
        };
        match end <= self.limit && plausible {
            true => Ok(()),
            false => Err(malformed!("the archive's member `{name}` doesn't fit the place that the directory gives it")),
        }
    }
}

/// A member's bytes as stored. They follow a local header of unknown length, which is read only when they are, so
/// that opening costs no read a member.
struct Packed {
    extent: Window,
    len: u64,
    start: OnceLock<u64>,
}

impl Packed {
    fn start(&self) -> Result<u64> {
        if let Some(&start) = self.start.get() {
            return Ok(start);
        }
        self.start_after(self.extent.array(0)?)
    }

    fn start_after(&self, header: [u8; LocalHeader::LEN as usize]) -> Result<u64> {
        let header = LocalHeader::parse(header);
        let start = header.map(|header| header.data_offset()).filter(|start| start + self.len <= self.extent.len());
        let start =
            start.ok_or_else(|| malformed!("a member's local header disagrees with the archive's directory"))?;
        Ok(*self.start.get_or_init(|| start))
    }
}

impl Source for Packed {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if self.start.get().is_some() || self.extent.len() > SMALL_MEMBER as u64 {
            return self.extent.read_at(self.start()? + offset, buffer);
        }
        let mut extent = [0; SMALL_MEMBER];
        self.extent.read_at(0, &mut extent[..self.extent.len() as usize])?;
        let start = self.start_after(*extent.first_chunk().expect("a header is shorter"))?;
        buffer.copy_from_slice(&extent[(start + offset) as usize..][..buffer.len()]);
        Ok(())
    }

    fn name(&self) -> Option<&str> {
        self.extent.name()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.extent.as_bytes()?.get(self.start().ok()? as usize..)?.get(..self.len as usize)
    }

    /// Until the local header is read, the data could start anywhere in the room that the member has to spare.
    fn will_read(&self, offset: u64, len: u64) -> bool {
        let spare = self.extent.len() - self.len;
        match self.start.get() {
            Some(start) => self.extent.will_read(start + offset, len),
            None => {
                self.extent.will_read(0, LocalHeader::LEN) && (len == 0 || self.extent.will_read(offset, len + spare))
            }
        }
    }

    fn is_sequential(&self) -> bool {
        self.extent.is_sequential()
    }
}
