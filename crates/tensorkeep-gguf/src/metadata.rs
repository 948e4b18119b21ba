//! A GGUF's typed keys and values, as they are written and as they are looked up.

use serde::de::DeserializeOwned;
use tensorkeep_core::base::{Result, invalid, unsupported};
use tensorkeep_formats::Value;

pub(crate) const ARCHITECTURE: &str = "general.architecture";
const LIST_TYPE: u32 = 9;

/// What a header can hold, with the number of its type.
pub(crate) trait Item {
    const TYPE: u32;

    fn append_to(&self, bytes: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($type:ty = $number:literal),*) => {$(
        impl Item for $type {
            const TYPE: u32 = $number;

            fn append_to(&self, bytes: &mut Vec<u8>) {
                bytes.extend_from_slice(&self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u32 = 4, i32 = 5, f32 = 6, u64 = 10, i64 = 11);

impl Item for bool {
    const TYPE: u32 = 7;

    fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }
}

/// A string, which need not be UTF-8.
impl Item for &[u8] {
    const TYPE: u32 = 8;

    fn append_to(&self, bytes: &mut Vec<u8>) {
        (self.len() as u64).append_to(bytes);
        bytes.extend_from_slice(self);
    }
}

impl Item for &str {
    const TYPE: u32 = <&[u8]>::TYPE;

    fn append_to(&self, bytes: &mut Vec<u8>) {
        self.as_bytes().append_to(bytes);
    }
}

/// The entries so far. They are kept as their bytes, since a tree of a large vocabulary takes ten times the memory.
pub(crate) struct Metadata {
    architecture: String,
    pub(crate) count: u64,
    pub(crate) bytes: Vec<u8>,
}

impl Metadata {
    pub(crate) fn new(architecture: &str) -> Self {
        let mut metadata = Self { architecture: architecture.into(), count: 0, bytes: Vec::new() };
        metadata.put(ARCHITECTURE, architecture);
        metadata
    }

    pub(crate) fn put<T: Item>(&mut self, key: &str, value: T) {
        self.begin(key, T::TYPE);
        value.append_to(&mut self.bytes);
    }

    pub(crate) fn put_list<T: Item>(&mut self, key: &str, items: impl ExactSizeIterator<Item = T>) {
        self.begin(key, LIST_TYPE);
        T::TYPE.append_to(&mut self.bytes);
        (items.len() as u64).append_to(&mut self.bytes);
        items.for_each(|item| item.append_to(&mut self.bytes));
    }

    /// The whole name of one of the architecture's own keys.
    pub(crate) fn own(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    pub(crate) fn put_count(&mut self, key: &str, count: usize) -> Result<()> {
        let key = self.own(key);
        self.put(&key, u32::try_from(count).map_err(|_| invalid!("{count} is too large for `{key}`"))?);
        Ok(())
    }

    pub(crate) fn put_number(&mut self, key: &str, number: f64) {
        self.put(&self.own(key), number as f32);
    }

    /// Adds a value that was read from a GGUF. The reader keeps no widths, so it gets the one that llama.cpp asks for.
    pub(crate) fn copy(&mut self, key: &str, value: &Value) -> Result<()> {
        let is_copied = match value {
            Value::List(items) => {
                self.copy_list(key, items, text)
                    || self.copy_list(key, items, integer::<i32>)
                    || self.copy_list(key, items, integer::<i64>)
                    || self.copy_list(key, items, integer::<u64>)
                    || self.copy_list(key, items, float)
                    || self.copy_list(key, items, flag)
            }
            _ => {
                self.copy_one(key, text(value))
                    || self.copy_one(key, integer::<u32>(value))
                    || self.copy_one(key, integer::<i32>(value))
                    || self.copy_one(key, integer::<u64>(value))
                    || self.copy_one(key, integer::<i64>(value))
                    || self.copy_one(key, float(value))
                    || self.copy_one(key, flag(value))
            }
        };
        if is_copied { Ok(()) } else { Err(unsupported!("its value `{key}` is of a kind that llama.cpp can't read")) }
    }

    fn copy_one(&mut self, key: &str, item: Option<impl Item>) -> bool {
        item.map(|item| self.put(key, item)).is_some()
    }

    fn copy_list<'a, T: Item>(&mut self, key: &str, items: &'a [Value], convert: fn(&'a Value) -> Option<T>) -> bool {
        let items: Option<Vec<T>> = items.iter().map(convert).collect();
        items.map(|items| self.put_list(key, items.into_iter())).is_some()
    }

    fn begin(&mut self, key: &str, type_number: u32) {
        self.count += 1;
        key.append_to(&mut self.bytes);
        type_number.append_to(&mut self.bytes);
    }
}

fn text(value: &Value) -> Option<&[u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

fn integer<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    if let Value::Int(number) = *value { number.try_into().ok() } else { None }
}

fn float(value: &Value) -> Option<f32> {
    if let Value::Float(number) = *value { Some(number as f32) } else { None }
}

fn flag(value: &Value) -> Option<bool> {
    if let Value::Bool(flag) = *value { Some(flag) } else { None }
}

/// The metadata of a GGUF that was opened.
#[derive(Clone, Copy)]
pub(crate) struct Entries<'a> {
    values: &'a Value,
    pub(crate) architecture: &'a str,
}

impl<'a> Entries<'a> {
    pub(crate) fn new(values: &'a Value) -> Result<Self> {
        match values.get(ARCHITECTURE) {
            Some(Value::Text(architecture)) => Ok(Self { values, architecture }),
            _ => Err(lacks(ARCHITECTURE)),
        }
    }

    pub(crate) fn all(self) -> &'a [(String, Value)] {
        if let Value::Map(entries) = self.values { entries } else { &[] }
    }

    pub(crate) fn get<T: DeserializeOwned>(self, key: &str) -> Result<Option<T>> {
        let misfit = |error: tensorkeep_core::base::Error| invalid!("its `{key}` can't be used: {}", error.kind());
        self.values.get(key).map(|value| value.deserialize().map_err(misfit)).transpose()
    }

    pub(crate) fn require<T: DeserializeOwned>(self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| lacks(key))
    }

    /// One of the architecture's own keys.
    pub(crate) fn own<T: DeserializeOwned>(self, key: &str) -> Result<Option<T>> {
        self.get(&format!("{}.{key}", self.architecture))
    }

    pub(crate) fn own_number(self, key: &str) -> Result<Option<f64>> {
        Ok(self.own(key)?.map(as_written))
    }
}

/// The decimal number that a 32-bit float stands for: 1e-5, and not 9.999999747378752e-6.
pub(crate) fn as_written(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(f64::from(number))
}

pub(crate) fn lacks(key: &str) -> tensorkeep_core::base::Error {
    invalid!("its metadata lacks `{key}`")
}
