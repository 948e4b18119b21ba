//! NumPy's arrays of text: UTF-32 strings of one width, padded with NULs.

use crate::checkpoint::Value;

/// A type such as `<U8`.
#[derive(Clone, Copy)]
pub(crate) struct TextType {
    characters: usize,
    big_endian: bool,
}

impl TextType {
    /// From a byte order such as `<` and a code such as `U8`.
    pub(crate) fn new(byte_order: &str, code: &str) -> Option<Self> {
        Some(Self { characters: code.strip_prefix('U')?.parse().ok()?, big_endian: byte_order == ">" })
    }

    /// The size of one string.
    pub(crate) fn width(self) -> usize {
        self.characters.max(1).saturating_mul(size_of::<char>())
    }

    /// The strings of an array, as a list.
    pub(crate) fn list(self, bytes: &[u8]) -> Value {
        Value::List(bytes.chunks(self.width()).map(|string| self.one(string)).collect())
    }

    pub(crate) fn one(self, bytes: &[u8]) -> Value {
        let decode = if self.big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let (units, _) = bytes.as_chunks();
        let characters = units.iter().map(|&unit| char::from_u32(decode(unit)).unwrap_or(char::REPLACEMENT_CHARACTER));
        Value::Text(characters.collect::<String>().trim_end_matches('\0').into())
    }
}
