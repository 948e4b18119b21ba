//! The members of a zip archive, as windows. Opening reads the central directory and nothing else.

use std::{io, sync::OnceLock};

use hashbrown::HashMap;
use rawzip::{CompressionMethod, ReaderAt, ZipLocator};

use crate::{
    error::{Error, ErrorKind, Result, malformed, unsupported},
    formats::opening::Opening,
    limits::budget,
    source::{Inflated, Source, Window},
};

const LOCAL_HEADER_LEN: u64 = 30;

pub(crate) struct Archive {
    file: Window,
    members: HashMap<Box<str>, Member>,
    opening: Opening,
    /// The size of all members once unpacked.
    pub(crate) unpacked_len: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    header: u64,
    /// Where the next member or the directory starts.
    limit: u64,
    packed_len: u64,
    len: u64,
    crc: u32,
    method: CompressionMethod,
    encrypted: bool,
}

impl Archive {
    pub(crate) fn open(file: &Window, opening: &Opening) -> Result<Self> {
        let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let search = &mut buffer[..file.len().clamp(64, 4096) as usize];
        let archive = ZipLocator::new().locate_in_reader(Reader(file), search, file.len());
        let archive = archive.map_err(|(_, error)| translate(error))?;

        let (mut index, mut decompressed) =
            (budget!(opening.limits, index_bytes), budget!(opening.limits, decompressed_bytes));
        let mut listed: Vec<(Box<str>, Member)> = Vec::new();
        let mut records = archive.entries(&mut buffer);
        while let Some(record) = records.next_entry().map_err(translate)? {
            // Archivers on Windows have used backslashes.
            let name = String::from_utf8_lossy(record.file_path().as_ref()).replace('\\', "/");
            index.spend((name.len() + 2 * size_of::<Member>()) as u64)?;
            let member = Member {
                header: record.local_header_offset(),
                limit: archive.directory_offset().min(file.len()),
                packed_len: record.compressed_size_hint(),
                len: record.uncompressed_size_hint(),
                crc: record.crc32(),
                method: record.compression_method(),
                encrypted: record.flags().is_encrypted(),
            };
            if member.method != CompressionMethod::STORE {
                decompressed.spend(member.len)?;
            }
            listed.push((name.into(), member));
        }

        listed.sort_unstable_by_key(|(_, member)| member.header);
        let mut members = HashMap::with_capacity(listed.len());
        let (mut next_header, mut unpacked_len) = (u64::MAX, 0u64);
        for (name, mut member) in listed.into_iter().rev() {
            member.limit = member.limit.min(next_header);
            member.check(&name)?;
            (next_header, unpacked_len) = (member.header, unpacked_len.saturating_add(member.len));
            if members.contains_key(&name) {
                return Err(malformed!("the archive has two members named `{name}`"));
            }
            members.insert(name, member);
        }
        Ok(Self { file: file.clone(), members, opening: *opening, unpacked_len })
    }

    /// The members' names, in the file's order.
    pub(crate) fn names(&self) -> Vec<&str> {
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_unstable_by_key(|(_, member)| member.header);
        members.into_iter().map(|(name, _)| &**name).collect()
    }

    /// A member's unpacked bytes, and their CRC-32 if there is one to check.
    pub(crate) fn member(&self, name: &str) -> Result<Option<(Window, Option<u32>)>> {
        let Some(&member) = self.members.get(name) else { return Ok(None) };
        let extent = self.file.slice(member.header, member.limit - member.header)?;
        let packed = Window::new(Packed { extent, len: member.packed_len, start: OnceLock::new() });
        let window = match member.method {
            _ if member.encrypted => return Err(unsupported!("the archive is encrypted; unpack it with its password")),
            CompressionMethod::STORE => packed,
            CompressionMethod::DEFLATE => Window::new(Inflated::new(packed, member.len)),
            other => return Err(unsupported!("`{name}` is compressed with {other}; zip it again with deflate")),
        };
        // PyTorch writes 0 when told not to compute checksums.
        Ok(Some((window, Some(member.crc).filter(|&crc| crc != 0 && self.opening.checksums))))
    }

    /// The whole of a member that is part of the index, checked.
    pub(crate) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some((window, crc)) = self.member(name)? else { return Ok(None) };
        let bytes = self.opening.read_index(&window)?;
        match crc.map(|expected| (expected, crc32fast::hash(&bytes))) {
            Some((expected, actual)) if expected != actual => Err(ErrorKind::Checksum { expected, actual }.into()),
            _ => Ok(Some(bytes)),
        }
    }
}

impl Member {
    fn check(&self, name: &str) -> Result<()> {
        /// No deflate stream unpacks to more than this many times its size.
        const BEST_RATIO: u64 = 1032;
        let end = self.header.saturating_add(LOCAL_HEADER_LEN).saturating_add(self.packed_len);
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
        let header: [u8; LOCAL_HEADER_LEN as usize] = self.extent.array(0)?;
        let field = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let start = LOCAL_HEADER_LEN + field(26) + field(28);
        match header.starts_with(b"PK\x03\x04") && start + self.len <= self.extent.len() {
            true => Ok(*self.start.get_or_init(|| start)),
            false => Err(malformed!("a member's local header disagrees with the archive's directory")),
        }
    }
}

impl Source for Packed {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.extent.read_at(self.start()? + offset, buffer)
    }

    fn name(&self) -> Option<&str> {
        self.extent.name()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.extent.as_bytes()?.get(self.start().ok()? as usize..)?.get(..self.len as usize)
    }

    fn is_sequential(&self) -> bool {
        self.extent.is_sequential()
    }
}

struct Reader<'a>(&'a Window);

impl ReaderAt for Reader<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.0.len().saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.0.read_at(offset.min(self.0.len()), &mut buffer[..len])?;
        Ok(len)
    }
}

fn translate(error: rawzip::Error) -> Error {
    match error.into_kind() {
        rawzip::ErrorKind::IO(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
        rawzip::ErrorKind::MissingEndOfCentralDirectory | rawzip::ErrorKind::IO(_) => {
            ErrorKind::Truncated { missing: None }.into()
        }
        other => malformed!("its zip directory can't be read: {other}"),
    }
}
