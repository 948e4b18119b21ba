//! Telling what a file is from its first bytes.

use super::burn::signature;
use crate::{
    base::{ErrorKind, Result},
    io::Window,
};

/// Reaches past the magic number in a TAR header.
const HEAD: u64 = 512;

/// The outermost layer of a file that we can open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Container {
    Safetensors,
    Burnpack,
    BurnRecord,
    Gguf,
    Npy,
    Gzip,
    /// Perhaps an index of shards.
    Json,
    Zip,
    Tar,
    /// One pickle, or the several of a legacy PyTorch file.
    Pickle,
}

const OTHER_KINDS: &[(usize, &[u8], &str)] = &[
    (0, b"\x89HDF\r\n", "an HDF5 file, as Keras saves; export the weights to safetensors"),
    (4, b"TFL3", "a TensorFlow Lite model"),
    (0, b"7z\xbc\xaf", "a 7-Zip archive; unpack it first"),
    (0, b"Rar!", "a RAR archive; unpack it first"),
    (0, b"BZh", "a bzip2 file; unpack it first"),
    (0, b"\xfd7zXZ", "an xz file; unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "a Zstandard file; unpack it first"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (0, b"%PDF", "a PDF document"),
    (0, b"\x7fELF", "a program"),
    (0, b"PAR1", "a Parquet table"),
    (0, b"/annex/objects/", "a git-annex pointer; fetch the content with `git annex get`"),
];

pub(crate) fn detect(file: &Window) -> Result<Container> {
    let head = file.slice(0, file.len().min(HEAD))?.to_vec()?;
    container(&head).ok_or_else(|| refusal(&head).into())
}

fn has(head: &[u8], offset: usize, magic: &[u8]) -> bool {
    head.get(offset..).is_some_and(|rest| rest.starts_with(magic))
}

fn container(head: &[u8]) -> Option<Container> {
    Some(match head {
        // First, since the length of its header can look like the start of anything else.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Container::Safetensors,
        [b'N', b'R', b'U', b'B', ..] => Container::Burnpack,
        [b'G', b'G', b'U', b'F', ..] => Container::Gguf,
        _ if signature::is_record(head) => Container::BurnRecord,
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Container::Npy,
        [0x1f, 0x8b, ..] => Container::Gzip,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Container::Zip,
        _ if has(head, 257, b"ustar") => Container::Tar,
        [0x80, 2..=5, ..] => Container::Pickle,
        _ if is_old_pickle(head) => Container::Pickle,
        _ if as_text(head).is_some_and(|text| text.starts_with(b"{")) => Container::Json,
        _ => return None,
    })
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
fn as_text(head: &[u8]) -> Option<&[u8]> {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    (!text.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())).then_some(text)
}

fn refusal(head: &[u8]) -> ErrorKind {
    let (text, is_text) = (as_text(head).unwrap_or(head), as_text(head).is_some());
    let known = OTHER_KINDS.iter().find(|(offset, magic, _)| has(head, *offset, magic));
    let looks_like = match (known, text) {
        _ if head.is_empty() => return ErrorKind::Empty,
        _ if text.starts_with(b"version https://git-lfs") => return ErrorKind::LfsPointer,
        _ if signature::is_bincode(head) => {
            return ErrorKind::Unsupported(
                "this is a Burn record in bincode, which has no names or shapes of its own; load it with the Burn \
                 version and model that saved it, and save it again with `NamedMpkFileRecorder`"
                    .into(),
            );
        }
        (Some(&(.., kind)), _) => Some(kind),
        (_, [b'<', ..]) if is_text => return ErrorKind::WebPage,
        _ if is_text => Some("plain text"),
        // A protocol buffer that starts with the IR version, then the producer or the graph.
        (_, [0x08, 1..=32, 0x12 | 0x3a, ..]) => Some("an ONNX model"),
        _ if head.iter().all(|&byte| byte == 0) => Some("zeros, as an unfinished download or save leaves"),
        _ => None,
    };
    ErrorKind::NotACheckpoint { looks_like }
}
