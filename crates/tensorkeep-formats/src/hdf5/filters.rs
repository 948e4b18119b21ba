//! The steps that a chunk goes through on its way to the file, and how to undo them.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use tensorkeep_core::base::{Error, Result, malformed, memory};

use super::{
    checksums::matches_fletcher32,
    file::{Fields, damaged},
    object::{Kind, Object},
};

/// A chunk has a bit for each filter, which says that it was skipped.
const MOST_FILTERS: u8 = 32;
const CHECKSUM_LEN: usize = 4;

#[derive(Clone, Copy)]
enum Filter {
    Deflate,
    /// The first bytes of all elements, then their second bytes, and so on.
    Shuffle {
        element_len: usize,
    },
    Fletcher32,
    /// h5py's own compression.
    Lzf,
    Unknown(u16),
}

pub(super) struct Filters(Vec<Filter>);

impl Filters {
    pub(super) fn of(dataset: &Object<'_>) -> Result<Self> {
        let Some(mut fields) = dataset.find(Kind::Filters)? else { return Ok(Self(Vec::new())) };
        let [version @ (1 | 2), count @ ..=MOST_FILTERS] = fields.array()? else {
            return Err(damaged("filter pipeline"));
        };
        if version == 1 {
            fields.skip(6)?;
        }
        (0..count).map(|_| Filter::parse(&mut fields, version)).collect::<Result<_>>().map(Self)
    }

    pub(super) fn first_unknown(&self) -> Option<String> {
        self.0.iter().find_map(|filter| match filter {
            Filter::Unknown(4) => Some("szip".into()),
            Filter::Unknown(5) => Some("n-bit".into()),
            Filter::Unknown(6) => Some("scale-offset".into()),
            Filter::Unknown(32001) => Some("Blosc".into()),
            Filter::Unknown(32015) => Some("Zstandard".into()),
            Filter::Unknown(number) => Some(format!("number {number}")),
            _ => None,
        })
    }

    /// Those that a chunk went through, given its bits for the `skipped` ones.
    fn applied(&self, skipped: u32) -> impl DoubleEndedIterator<Item = Filter> {
        self.0.iter().enumerate().filter(move |(number, _)| skipped >> number & 1 == 0).map(|(_, filter)| *filter)
    }

    pub(super) fn any_applied(&self, skipped: u32) -> bool {
        self.applied(skipped).next().is_some()
    }

    /// The `len` bytes of a chunk, from those that are stored.
    pub(super) fn undo(&self, mut bytes: Vec<u8>, skipped: u32, len: usize, checksums: bool) -> Result<Vec<u8>> {
        // A checksum can have been added before the compression.
        let most = len + CHECKSUM_LEN;
        for filter in self.applied(skipped).rev() {
            bytes = match filter {
                Filter::Deflate => inflate(&bytes, most)?,
                Filter::Shuffle { element_len } => unshuffle(&bytes, element_len)?,
                Filter::Fletcher32 => without_checksum(bytes, checksums)?,
                Filter::Lzf => unpack_lzf(&bytes, most).ok_or_else(bad_chunk)?,
                Filter::Unknown(_) => return Err(bad_chunk()),
            };
        }
        if bytes.len() != len {
            return Err(bad_chunk());
        }
        Ok(bytes)
    }
}

impl Filter {
    fn parse(fields: &mut Fields<'_>, version: u8) -> Result<Self> {
        let number = fields.u16()?;
        let name_len = if version == 1 || number >= 256 { fields.u16()? } else { 0 };
        let (_flags, settings) = (fields.u16()?, u64::from(fields.u16()?));
        fields.skip(name_len.into())?;
        let settings = fields.skip(4 * if version == 1 { settings.next_multiple_of(2) } else { settings })?;
        Ok(match number {
            1 => Self::Deflate,
            2 => Self::Shuffle { element_len: u32::from_le_bytes(settings.array(0)?).max(1) as usize },
            3 => Self::Fletcher32,
            32000 => Self::Lzf,
            _ => Self::Unknown(number),
        })
    }
}

fn bad_chunk() -> Error {
    malformed!("one of its HDF5 chunks doesn't unpack to the size that it should")
}

fn inflate(packed: &[u8], most: usize) -> Result<Vec<u8>> {
    // With a byte to spare, the decoder reaches the stream's end and checks it.
    let mut bytes = memory::zeroed(most + 1)?;
    bytes.clear();
    let mut decoder = ZlibDecoder::new(packed).take(most as u64 + 1);
    decoder.read_to_end(&mut bytes).map_err(|cause| malformed!("bad compressed data: {cause}"))?;
    Ok(bytes)
}

fn unshuffle(shuffled: &[u8], element_len: usize) -> Result<Vec<u8>> {
    let count = shuffled.len() / element_len;
    let (planes, rest) = shuffled.split_at(count * element_len);
    let mut bytes = memory::zeroed(shuffled.len())?;
    for (place, plane) in planes.chunks(count.max(1)).enumerate() {
        for (element, &byte) in bytes.chunks_exact_mut(element_len).zip(plane) {
            element[place] = byte;
        }
    }
    bytes[planes.len()..].copy_from_slice(rest);
    Ok(bytes)
}

fn without_checksum(mut bytes: Vec<u8>, checksums: bool) -> Result<Vec<u8>> {
    let (data, &recorded) = bytes.split_last_chunk::<CHECKSUM_LEN>().ok_or_else(bad_chunk)?;
    if checksums && !matches_fletcher32(data, u32::from_le_bytes(recorded)) {
        return Err(malformed!("one of its HDF5 chunks doesn't match its checksum"));
    }
    bytes.truncate(data.len());
    Ok(bytes)
}

/// Each piece is a run of literal bytes, or a copy of earlier output.
fn unpack_lzf(mut packed: &[u8], most: usize) -> Option<Vec<u8>> {
    let next = |packed: &mut &[u8]| packed.split_off_first().map(|&byte| usize::from(byte));
    let mut bytes = Vec::new();
    while let Some(control) = next(&mut packed) {
        let (len, low_bits) = (control >> 5, control & 0x1f);
        if len == 0 {
            bytes.extend_from_slice(packed.split_off(..=low_bits)?);
        } else {
            let len = 2 + if len == 7 { len + next(&mut packed)? } else { len };
            let start = bytes.len().checked_sub((low_bits << 8) + next(&mut packed)? + 1)?;
            // The copy can overlap its own output.
            for at in start..start + len {
                bytes.push(bytes[at]);
            }
        }
        if bytes.len() > most {
            return None;
        }
    }
    Some(bytes)
}
