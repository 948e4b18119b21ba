//! NumPy's arrays of text: UTF-32 strings of one width, padded with NULs.

use tensorkeep_core::{
    base::{Budget, Result, allocation},
    io::Window,
};

use crate::Value;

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

    /// The strings of an array, as a list. What they take is spent from `budget`.
    pub(crate) fn list(self, data: &Window, budget: &Budget) -> Result<Value> {
        let width = self.characters.max(1).saturating_mul(size_of::<char>());
        let count = data.len().div_ceil(width as u64);
        budget.spend(data.len().saturating_add(count.saturating_mul(allocation(data.len().min(width as u64)))))?;
        let mut strings = budget.reserve(count as usize)?;
        strings.extend(data.to_vec()?.chunks(width).map(|string| self.decode(string)));
        Ok(Value::List(strings))
    }

    pub(crate) fn one(self, data: &Window, budget: &Budget) -> Result<Value> {
        budget.spend(data.len().saturating_mul(2))?;
        Ok(self.decode(&data.to_vec()?))
    }

    fn decode(self, bytes: &[u8]) -> Value {
        let decode = if self.big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let (units, _) = bytes.as_chunks();
        let characters = units.iter().map(|&unit| char::from_u32(decode(unit)).unwrap_or(char::REPLACEMENT_CHARACTER));
        Value::Text(characters.collect::<String>().trim_end_matches('\0').into())
    }
}
