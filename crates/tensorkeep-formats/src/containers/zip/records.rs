//! The byte layouts of a zip's records, from PKWARE's APPNOTE. All numbers are little-endian.
//!
//! A member is a [`LocalHeader`], its name, extra fields, its data and perhaps a [`Descriptor`]. After the last member
//! come a [`DirectoryEntry`] for each, and a [`DirectoryEnd`].

use rawzip::CompressionMethod;

/// A 32-bit field with this value defers to a ZIP64 field.
pub(super) const SEE_ZIP64: u64 = u32::MAX as u64;
/// The tag of the extra field that holds 64-bit sizes and offsets.
const ZIP64_TAG: u16 = 1;
/// The version of the format that brought ZIP64.
const VERSION: u16 = 45;

pub(super) const ENCRYPTED: u16 = 1;
/// The CRC and the sizes are in a descriptor after the data.
pub(super) const HAS_DESCRIPTOR: u16 = 1 << 3;
const UTF8_NAME: u16 = 1 << 11;
/// The flags of every member that we write.
pub(super) const OUR_FLAGS: u16 = HAS_DESCRIPTOR | UTF8_NAME;

/// Midnight on 1 January 1980, so that the same input gives the same bytes.
const TIME: u16 = 0;
const DATE: u16 = 0x21;

/// Fields end to end, each as wide as its type.
macro_rules! fields {
    ($($field:expr),* $(,)?) => { [$(&$field.to_le_bytes()[..]),*].concat() };
}

/// The fixed fields before a member's name.
pub(super) struct LocalHeader {
    pub(super) flags: u16,
    pub(super) method: CompressionMethod,
    pub(super) crc: u32,
    pub(super) packed_len: u32,
    pub(super) len: u32,
    pub(super) name_len: u16,
    pub(super) extra_len: u16,
}

impl LocalHeader {
    pub(super) const SIGNATURE: [u8; 4] = *b"PK\x03\x04";
    pub(super) const LEN: u64 = 30;

    pub(super) fn parse(bytes: [u8; Self::LEN as usize]) -> Option<Self> {
        let mut fields = Fields(bytes.strip_prefix(&Self::SIGNATURE)?);
        let _version = fields.u16()?;
        let flags = fields.u16()?;
        let method = CompressionMethod::new(fields.u16()?);
        let _time_and_date = fields.u32()?;
        Some(Self {
            flags,
            method,
            crc: fields.u32()?,
            packed_len: fields.u32()?,
            len: fields.u32()?,
            name_len: fields.u16()?,
            extra_len: fields.u16()?,
        })
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let Self { flags, method, crc, packed_len, len, name_len, extra_len } = *self;
        let fields = fields![VERSION, flags, method.as_u16(), TIME, DATE, crc, packed_len, len, name_len, extra_len];
        [&Self::SIGNATURE[..], &fields].concat()
    }

    /// How far the data lies from the start of the header.
    pub(super) fn data_offset(&self) -> u64 {
        Self::LEN + u64::from(self.name_len) + u64::from(self.extra_len)
    }

    /// The checksum and sizes of a member that has no descriptor, given its extra fields.
    pub(super) fn contents(&self, extra: &[u8]) -> Option<Descriptor> {
        let crc = self.crc;
        if u64::from(self.packed_len) != SEE_ZIP64 {
            return Some(Descriptor { crc, packed_len: self.packed_len.into(), len: self.len.into() });
        }
        let mut sizes = Fields(find_extra_field(extra, ZIP64_TAG)?);
        Some(Descriptor { crc, len: sizes.u64()?, packed_len: sizes.u64()? })
    }
}

/// A member's checksum and sizes, as a writer that streams puts them after the data.
#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    pub(super) crc: u32,
    pub(super) packed_len: u64,
    pub(super) len: u64,
}

impl Descriptor {
    pub(super) const SIGNATURE: [u8; 4] = *b"PK\x07\x08";
    /// Its size with 64-bit lengths.
    pub(super) const LONGEST: u64 = 24;

    pub(super) fn parse_32(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes.strip_prefix(&Self::SIGNATURE)?);
        Some(Self { crc: fields.u32()?, packed_len: fields.u32()?.into(), len: fields.u32()?.into() })
    }

    pub(super) fn parse_64(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes.strip_prefix(&Self::SIGNATURE)?);
        Some(Self { crc: fields.u32()?, packed_len: fields.u64()?, len: fields.u64()? })
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let Self { crc, packed_len, len } = self;
        let is_large = packed_len.max(len) >= SEE_ZIP64;
        let sizes = if is_large { fields![packed_len, len] } else { fields![packed_len as u32, len as u32] };
        [&Self::SIGNATURE[..], &crc.to_le_bytes(), &sizes].concat()
    }
}

/// What the central directory says of a member that is stored uncompressed.
pub(super) struct DirectoryEntry<'a> {
    pub(super) name: &'a str,
    pub(super) crc: u32,
    pub(super) len: u64,
    pub(super) header_offset: u64,
}

impl DirectoryEntry<'_> {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let Self { name, crc, len, header_offset } = *self;
        let packed_len = len;
        let large: Vec<u64> = [len, packed_len, header_offset].into_iter().filter(|&n| n >= SEE_ZIP64).collect();
        let extra = if large.is_empty() { Vec::new() } else { zip64_field(&large) };

        let (made_by, needed_to_read, method) = (VERSION, VERSION, CompressionMethod::STORE.as_u16());
        let (name_len, extra_len, comment_len) = (name.len() as u16, extra.len() as u16, 0u16);
        let (disk, internal_attributes, external_attributes) = (0u16, 0u16, 0u32);
        [
            b"PK\x01\x02".to_vec(),
            fields![made_by, needed_to_read, OUR_FLAGS, method, TIME, DATE],
            fields![crc, short(packed_len), short(len), name_len, extra_len, comment_len],
            fields![disk, internal_attributes, external_attributes, short(header_offset)],
            name.into(),
            extra,
        ]
        .concat()
    }
}

/// The records that close an archive, and say where its central directory lies.
pub(super) struct DirectoryEnd {
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) members: u64,
}

impl DirectoryEnd {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let members = u16::try_from(self.members).unwrap_or(u16::MAX);
        let needs_zip64 = members == u16::MAX || self.start + self.len >= SEE_ZIP64;
        let mut bytes = if needs_zip64 { self.zip64_records() } else { Vec::new() };

        let (this_disk, directory_disk, members_on_disk, comment_len) = (0u16, 0u16, members, 0u16);
        bytes.extend(b"PK\x05\x06");
        bytes.extend(fields![this_disk, directory_disk, members_on_disk, members]);
        bytes.extend(fields![short(self.len), short(self.start), comment_len]);
        bytes
    }

    /// The same in 64 bits, and then the locator that points at it.
    fn zip64_records(&self) -> Vec<u8> {
        let Self { start, len, members } = *self;
        let (made_by, needed_to_read) = (VERSION, VERSION);
        let (this_disk, directory_disk, members_on_disk) = (0u32, 0u32, members);
        let record = fields![made_by, needed_to_read, this_disk, directory_disk, members_on_disk, members, len, start];
        let (record_len, record_disk, record_offset, disks) = (record.len() as u64, 0u32, start + len, 1u32);
        let locator = fields![record_disk, record_offset, disks];
        [&b"PK\x06\x06"[..], &record_len.to_le_bytes(), &record, b"PK\x06\x07", &locator].concat()
    }
}

/// The size of an extra field's tag and length.
pub(super) const EXTRA_FIELD_HEAD: u64 = 4;

pub(super) fn extra_field(tag: u16, content: &[u8]) -> Vec<u8> {
    [&fields![tag, content.len() as u16], content].concat()
}

pub(super) fn zip64_field(numbers: &[u64]) -> Vec<u8> {
    let content: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    extra_field(ZIP64_TAG, &content)
}

fn find_extra_field(extra: &[u8], wanted: u16) -> Option<&[u8]> {
    let mut fields = Fields(extra);
    loop {
        let (tag, len) = (fields.u16()?, fields.u16()?);
        let content = fields.0.split_off(..usize::from(len))?;
        if tag == wanted {
            return Some(content);
        }
    }
}

/// A number for a 32-bit field.
fn short(number: u64) -> u32 {
    number.min(SEE_ZIP64) as u32
}

/// The fields of a record that are still to be read.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn next<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.next().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.next().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.next().map(u64::from_le_bytes)
    }
}
