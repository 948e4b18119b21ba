//! Saying what a file is, when it is in none of our formats.

use tensorkeep_core::base::ErrorKind;

use super::{
    signatures::{as_text, has},
    unread,
};

/// The offset and bytes of a magic number, and what it means.
const OTHER_KINDS: &[(usize, &[u8], &str)] = &[
    (4, b"TFL3", "a TensorFlow Lite model"),
    (0, b"7z\xbc\xaf", "a 7-Zip archive; unpack it first"),
    (0, b"Rar!", "a RAR archive; unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "a Zstandard file; unpack it first"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (0, b"%PDF", "a PDF document"),
    (0, b"\x7fELF", "a program"),
    (0, b"PAR1", "a Parquet table"),
    (0, b"/annex/objects/", "a git-annex pointer; fetch the content with `git annex get`"),
];

/// The error for a file that starts with `head`.
pub(super) fn refusal(head: &[u8], name: &str) -> ErrorKind {
    let decoded = as_text(head);
    let (text, is_text) = (decoded.as_deref().unwrap_or(head), decoded.is_some());
    let known = OTHER_KINDS.iter().find(|(offset, magic, _)| has(head, *offset, magic));
    let looks_like = match (known, text) {
        _ if head.is_empty() => return ErrorKind::Empty,
        _ if text.starts_with(b"version https://git-lfs") => return ErrorKind::LfsPointer,
        _ if let Some(unread) = unread::file(head, name) => return unread,
        (Some(&(.., kind)), _) => Some(kind),
        (_, [b'<', ..]) if is_text => return ErrorKind::WebPage,
        _ if is_text => Some("plain text"),
        _ if head.iter().all(|&byte| byte == 0) => Some("zeros, as an unfinished download or save leaves"),
        _ => None,
    };
    ErrorKind::NotACheckpoint { looks_like }
}
