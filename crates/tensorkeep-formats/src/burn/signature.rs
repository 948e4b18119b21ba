//! Telling Burn's old records by their first bytes. Each begins with its metadata, and that with the float type.

pub(crate) fn is_record(head: &[u8]) -> bool {
    is_message_pack(head) || is_json(head)
}

pub(super) fn is_message_pack(head: &[u8]) -> bool {
    matches!(head, [0x82 | 0x83, rest @ ..] if rest.starts_with(b"\xa8metadata\x85\xa5float"))
}

fn is_json(head: &[u8]) -> bool {
    let mut text = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    br#"{"metadata":{"float":""#.iter().all(|expected| text.next() == Some(expected))
}

/// The metadata is a row of strings, each after its length. The third names the recorder.
pub(crate) fn is_bincode(mut head: &[u8]) -> bool {
    let mut strings = core::iter::from_fn(|| {
        let (&len, rest) = head.split_first()?;
        let string;
        (string, head) = rest.split_at_checked(len.into())?;
        str::from_utf8(string).ok()
    });
    strings.nth(2).is_some_and(|recorder| recorder.contains("::record::") && recorder.contains("Bin"))
}
