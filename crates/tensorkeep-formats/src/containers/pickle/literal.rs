//! Numbers and strings as pickles spell them.

use tensorkeep_core::base::{Result, malformed};

use super::arena::{Node, thin};

/// Printing an integer in decimal takes quadratic time. Python's own limit is close to this.
pub(super) const LONGEST_INTEGER: usize = 2048;

/// An integer in decimal text. Python 2 ends a long one with `L`.
pub(super) fn decimal(line: &[u8]) -> Result<Node> {
    let text = String::from_utf8_lossy(line);
    let text = text.trim().trim_end_matches('L');
    let digits = text.strip_prefix('-').unwrap_or(text);
    match text.parse() {
        Ok(value) => Ok(Node::Int(value)),
        Err(_) if !digits.is_empty() && digits.bytes().all(|c| c.is_ascii_digit()) => Ok(Node::BigInt(thin(text))),
        Err(_) => Err(malformed!("its pickle has a bad integer")),
    }
}

pub(super) fn float(line: &[u8]) -> Result<Node> {
    String::from_utf8_lossy(line).trim().parse().map(Node::Float).map_err(|_| malformed!("its pickle has a bad float"))
}

/// An integer in little-endian two's complement.
pub(super) fn long(mut bytes: Vec<u8>) -> Result<Node> {
    if bytes.len() > LONGEST_INTEGER {
        return Err(malformed!("its pickle has an integer of {} bytes", bytes.len()));
    }
    let negative = bytes.last().is_some_and(|&top| top >= 0x80);
    if negative {
        let mut carry = true;
        bytes.iter_mut().for_each(|byte| (*byte, carry) = (!*byte).overflowing_add(carry.into()));
    }
    let mut reversed = Vec::new();
    while !bytes.is_empty() || reversed.is_empty() {
        let remainder = bytes.iter_mut().rev().fold(0, |remainder, byte| {
            let dividend = remainder << 8 | u16::from(*byte);
            *byte = (dividend / 10) as u8;
            dividend % 10
        });
        reversed.push(b'0' + remainder as u8);
        while bytes.pop_if(|top| *top == 0).is_some() {}
    }
    reversed.extend(negative.then_some(b'-'));
    reversed.reverse();
    decimal(&reversed)
}

/// A Python 2 string as `repr` prints it.
pub(super) fn quoted(line: &[u8]) -> Result<Node> {
    let bad = || malformed!("its pickle has a bad quoted string");
    let ([b'\'', inner @ .., b'\''] | [b'"', inner @ .., b'"']) = line.trim_ascii_end() else { return Err(bad()) };
    let (mut rest, mut bytes) = (inner, Vec::new());
    while !rest.is_empty() {
        let (byte, len) = match *rest {
            [b'\\', b'x', ..] => (rest.get(2..4).and_then(hex).ok_or_else(bad)? as u8, 4),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', escaped @ (b'\\' | b'\'' | b'"'), ..] => (escaped, 2),
            _ => (rest[0], 1),
        };
        bytes.push(byte);
        rest = &rest[len..];
    }
    Ok(Node::old_string(bytes))
}

/// Text in Python's `raw-unicode-escape`: Latin-1, with `\u` and `\U` for the rest.
pub(super) fn raw_unicode(mut rest: &[u8]) -> Result<String> {
    let mut text = String::new();
    while !rest.is_empty() {
        let (code, len) = match *rest {
            [b'\\', b'u', ..] => (rest.get(2..6).and_then(hex), 6),
            [b'\\', b'U', ..] => (rest.get(2..10).and_then(hex), 10),
            _ => (Some(rest[0].into()), 1),
        };
        let code = code.ok_or_else(|| malformed!("its pickle has a bad Unicode escape"))?;
        text.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
        rest = &rest[len..];
    }
    Ok(text)
}

fn hex(digits: &[u8]) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
