//! What the parts of an index take in memory, so that it can be spent from a budget before it is allocated.
//!
//! A serde parser can't be stopped from outside. So its input is first scanned, without allocating, and priced for the
//! costliest types that it could be parsed to.

use ciborium_ll::{Decoder, Header};
use tensorkeep_core::{
    base::allocation,
    tensor::{Body, Storage, Tensor},
};

/// A place in a list or map that may be half empty.
const ITEM: u64 = 48;
/// A `Vec` starts with room for four items.
const LIST: u64 = 144;
/// A `BTreeMap` starts with room for eleven entries.
const MAP: u64 = 640;

/// A storage's description, with its reference counts.
pub(crate) const STORAGE: u64 = size_of::<Storage>() as u64 + 32;

/// A tensor's description, and its place in a checkpoint. Its storage is not counted, since views share theirs.
pub(crate) fn tensor(tensor: &Tensor) -> u64 {
    let shape_and_strides = 2 * allocation(size_of_val(tensor.shape()) as u64);
    let own = size_of::<Tensor>() as u64 + ITEM + allocation(tensor.name().len() as u64) + shape_and_strides;
    match (&tensor.body, tensor.encoding()) {
        (Body::Packed(_) | Body::Unreadable(_), _) => 2 * own,
        (_, Some(encoding)) => 2 * own + encoding.parts().iter().map(self::tensor).sum::<u64>(),
        (_, None) => own,
    }
}

/// What JSON parses to, at most. Text that is not JSON gets some price too, and the parser then refuses it.
pub(crate) fn json(mut text: &[u8]) -> u64 {
    let mut cost = 0;
    while let Some(&byte) = text.split_off_first() {
        cost += match byte {
            b'[' => LIST,
            b'{' => MAP,
            b',' | b':' => ITEM,
            b'"' => json_string(&mut text),
            _ => 0,
        };
    }
    cost
}

/// Steps over a string whose opening quote is gone, and prices it.
fn json_string(text: &mut &[u8]) -> u64 {
    let (mut len, mut copies) = (0, 1);
    while let Some(&byte) = text.split_off_first().filter(|&&byte| byte != b'"') {
        len += 1;
        if byte == b'\\' {
            text.split_off_first();
            // The parser undoes escapes in a buffer of its own.
            copies = 2;
        }
    }
    copies * allocation(len)
}

/// What CBOR parses to, at most, up to its first fault.
pub(crate) fn cbor(mut bytes: &[u8]) -> u64 {
    let mut cost = 0;
    loop {
        let mut decoder = Decoder::from(bytes);
        let Ok(header) = decoder.pull() else { return cost };
        bytes = &bytes[decoder.offset()..];
        cost += ITEM;
        cost += match header {
            Header::Text(Some(len)) | Header::Bytes(Some(len)) => {
                let Some(content) = bytes.split_off(..len) else { return cost + bytes.len() as u64 };
                allocation(content.len() as u64)
            }
            Header::Array(_) | Header::Tag(_) => LIST,
            Header::Map(_) => 2 * LIST,
            _ => 0,
        };
    }
}
