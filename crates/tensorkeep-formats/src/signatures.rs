//! Telling a container from a file's first bytes. It is apart from the containers, which a build may leave out.

use alloc::vec::Vec;

use tensorkeep_core::{
    base::{Result, decode_text},
    io::Window,
};

use super::{burn::signature::is_record, safetensors};

pub(super) const HDF5: &[u8; 8] = b"\x89HDF\r\n\x1a\n";

pub(super) fn has(head: &[u8], offset: usize, magic: &[u8]) -> bool {
    head.get(offset..).is_some_and(|rest| rest.starts_with(magic))
}

pub(super) fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06")
}

/// A way to compress a whole file. joblib offers all of these.
#[derive(Clone, Copy)]
pub(super) enum Compression {
    Gzip,
    Zlib,
    Bzip2,
    Xz,
    Lzma,
    Lz4,
}

impl Compression {
    pub(super) fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] if as_text(head).is_none() => Self::Zlib,
            [b'B', b'Z', b'h', ..] => Self::Bzip2,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Xz,
            [0x5d, 0, 0, ..] => Self::Lzma,
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Lz4,
            _ => return None,
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
            Self::Lzma => "LZMA",
            Self::Lz4 => "LZ4",
        }
    }
}

/// Its magic number lies so far in that any other file's content could spell it, so the header must add up too.
pub(super) fn is_tar(head: &[u8]) -> bool {
    has(head, 257, b"ustar") && head.first_chunk().is_some_and(has_tar_checksum)
}

/// The checksum of a TAR header is the sum of its bytes, in octal, with spaces in its own place.
pub(super) fn has_tar_checksum(header: &[u8; 512]) -> bool {
    let bytes = header[..148].iter().chain(&[b' '; 8]).chain(&header[156..]);
    let recorded = str::from_utf8(&header[148..156]).unwrap_or_default().trim_matches([' ', '\0']);
    u32::from_str_radix(recorded, 8) == Ok(bytes.map(|&byte| u32::from(byte)).sum())
}

/// A protocol buffer that starts with the IR version, and then the producer, the graph or a field between them.
pub(super) fn is_onnx(head: &[u8]) -> bool {
    matches!(head, [0x08, 1..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a, ..]) && !safetensors::is_start(head)
}

/// Where HDF5 starts in a file. Any *user block* before it, as MATLAB's files have, is 512 bytes times a power of two.
pub(super) fn hdf5_start(file: &Window) -> Result<Option<u64>> {
    let starts = [0].into_iter().chain((9..u64::BITS).map(|power| 1 << power));
    for start in starts.take_while(|start| start + HDF5.len() as u64 <= file.len()) {
        if file.array(start)? == *HDF5 {
            return Ok(Some(start));
        }
    }
    Ok(None)
}

/// A MessagePack map whose first key is a name.
pub(super) fn is_flax(head: &[u8]) -> bool {
    let ([0x81..=0x8f, entries @ ..] | [0xde, _, _, entries @ ..] | [0xdf, _, _, _, _, entries @ ..]) = head else {
        return false;
    };
    let key = match entries {
        [marker @ 0xa1..=0xbf, rest @ ..] => rest.get(..usize::from(marker & 0x1f)),
        [0xd9, len @ 32..=255, rest @ ..] => rest.get(..usize::from(*len)),
        _ => None,
    };
    let is_name = key.and_then(|key| str::from_utf8(key).ok()).is_some_and(|key| !key.contains(char::is_control));
    is_name && !is_record(head) && !safetensors::is_start(head)
}

pub(super) fn is_json(head: &[u8]) -> bool {
    as_text(head).is_some_and(|text| text.starts_with(b"{"))
}

/// One pickle, or the several of a legacy PyTorch file.
pub(super) fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [0x80, 2..=5, ..]) || is_old_pickle(head)
}

/// Protocols 0 and 1 have no magic number, so go by how a container, an object or PyTorch's own number begins.
fn is_old_pickle(head: &[u8]) -> bool {
    let is_name =
        |line: &[u8]| !line.is_empty() && line.iter().all(|&c| c.is_ascii_alphanumeric() || b"._".contains(&c));
    match &head[head.iter().take_while(|&&opcode| opcode == b'(').count()..] {
        [b'd' | b'l', b'p', b'0' | b'1', b'\n', ..] | [b'}' | b']', b'q', 0 | 1, ..] => true,
        [b'c', global @ ..] => {
            let mut lines = global.split(|&c| c == b'\n');
            lines.by_ref().take(2).all(is_name) && matches!(lines.next(), Some(b"p0" | b"p1" | [b'q', 0 | 1, ..]))
        }
        rest => rest.starts_with(b"L119547037146038801333356L"),
    }
}

/// The bytes from the first that is not blank, if they are text.
pub(super) fn as_text(head: &[u8]) -> Option<Vec<u8>> {
    let text = decode_text(head).trim_ascii_start().as_bytes().to_vec();
    (!text.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())).then_some(text)
}
