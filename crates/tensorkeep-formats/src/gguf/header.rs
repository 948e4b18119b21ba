//! Everything before the data: the metadata and the table of tensors.

use tensorkeep_core::{
    base::{
        Budget, ErrorKind, Limits, Result, budget, malformed,
        shape::{self, MAX_RANK},
        unsupported,
    },
    io::{Cursor, Window},
};

use super::types::TensorType;
use crate::Value;

pub(super) struct Header {
    pub(super) metadata: Vec<(String, Value)>,
    pub(super) entries: Vec<Entry>,
    /// Its size in the file, without the padding that follows.
    pub(super) len: u64,
}

pub(super) struct Entry {
    pub(super) name: String,
    pub(super) kind: TensorType,
    /// Outermost axis first, which is the reverse of the file's order.
    pub(super) shape: Vec<usize>,
    /// Where its bytes lie in the data.
    pub(super) range: (u64, u64),
}

impl Header {
    pub(super) fn read(file: &Window, limits: &Limits) -> Result<Self> {
        let mut parser = Parser { cursor: Cursor::new(file.clone()), limits, memory: budget!(limits, index_bytes) };
        let _magic = parser.u32()?;
        check_version(parser.u32()?)?;
        let (tensor_count, key_count) = (parser.u64()?, parser.u64()?);
        budget!(limits, tensors).spend(tensor_count)?;
        let metadata = parser.repeat(key_count, Parser::key_and_value)?;
        let entries = parser.repeat(tensor_count, Parser::entry)?;
        Ok(Self { metadata, entries, len: parser.cursor.position() })
    }
}

fn check_version(version: u32) -> Result<()> {
    match (version, version.swap_bytes()) {
        (2 | 3, _) => Ok(()),
        // Nothing else in the file tells its byte order.
        (_, 1..=3) => Err(unsupported!(
            "this GGUF file is big-endian; make it little-endian with `gguf-convert-endian` from Python's `gguf` \
             package"
        )),
        _ => Err(unsupported!("this is GGUF version {version}, and only versions 2 and 3 can be read")),
    }
}

struct Parser<'a> {
    cursor: Cursor,
    limits: &'a Limits,
    /// Counts what is parsed, which is never smaller than what is stored.
    memory: Budget,
}

impl Parser<'_> {
    fn u32(&mut self) -> Result<u32> {
        self.cursor.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.cursor.array().map(u64::from_le_bytes)
    }

    /// Accounts for `count` items of `size` bytes in memory, each of which takes at least a byte of the file.
    fn reserve(&mut self, count: u64, size: usize) -> Result<()> {
        if count > self.cursor.remaining() {
            return Err(ErrorKind::Truncated { missing: None }.into());
        }
        self.memory.spend(count.saturating_mul(size as u64))
    }

    fn repeat<T>(&mut self, count: u64, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.reserve(count, size_of::<T>())?;
        let mut items = Vec::with_capacity(count as usize);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn string(&mut self) -> Result<Vec<u8>> {
        let len = self.u64()?;
        self.reserve(len, 1)?;
        self.cursor.bytes(len)
    }

    fn name(&mut self) -> Result<String> {
        String::from_utf8(self.string()?).map_err(|_| malformed!("a name in its GGUF header is not UTF-8"))
    }

    fn key_and_value(&mut self) -> Result<(String, Value)> {
        let (key, kind) = (self.name()?, self.u32()?);
        Ok((key, self.value(kind, 1)?))
    }

    /// A value of type number `kind` that lies inside `depth` containers.
    fn value(&mut self, kind: u32, depth: usize) -> Result<Value> {
        Ok(match kind {
            0 => Value::Int(u8::from_le_bytes(self.cursor.array()?).into()),
            1 => Value::Int(i8::from_le_bytes(self.cursor.array()?).into()),
            2 => Value::Int(u16::from_le_bytes(self.cursor.array()?).into()),
            3 => Value::Int(i16::from_le_bytes(self.cursor.array()?).into()),
            4 => Value::Int(self.u32()?.into()),
            5 => Value::Int(i32::from_le_bytes(self.cursor.array()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.cursor.array()?).into()),
            7 => Value::Bool(self.cursor.array()? != [0]),
            // Some vocabularies have tokens that are only part of a character.
            8 => String::from_utf8(self.string()?).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text),
            9 => {
                self.limits.check_nesting(depth + 1)?;
                let (kind, len) = (self.u32()?, self.u64()?);
                Value::List(self.repeat(len, |parser| parser.value(kind, depth + 1))?)
            }
            10 => Value::Int(self.u64()?.into()),
            11 => Value::Int(i64::from_le_bytes(self.cursor.array()?).into()),
            12 => Value::Float(f64::from_le_bytes(self.cursor.array()?)),
            _ => return Err(malformed!("its GGUF metadata has a value of the unknown type {kind}")),
        })
    }

    fn entry(&mut self) -> Result<Entry> {
        let name = self.name()?;
        let mut describe = || {
            let (shape, kind, start) = (self.shape()?, TensorType::numbered(self.u32()?), self.u64()?);
            let range = (start, start.saturating_add(kind.stored_len(&shape)?));
            Result::<_>::Ok((kind, shape, range))
        };
        let (kind, shape, range) = describe().map_err(|error| error.at_tensor(&name))?;
        Ok(Entry { name, kind, shape, range })
    }

    fn shape(&mut self) -> Result<Vec<usize>> {
        let rank = self.u32()?;
        if rank > MAX_RANK as u32 {
            return Err(malformed!("a tensor has {rank} axes, and the maximum is {MAX_RANK}"));
        }
        let lengths = self.repeat(rank.into(), Self::u64)?;
        lengths.into_iter().rev().map(shape::axis).collect()
    }
}
