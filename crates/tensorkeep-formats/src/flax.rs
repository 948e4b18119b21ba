//! Flax's MessagePack, which `flax.serialization.to_bytes` writes: nested maps, with arrays as extensions.

use std::io::Seek;

use tensorkeep_core::{
    base::{Axes, Error, ErrorKind, Result, malformed, shape},
    io::{Cursor, Window},
    tensor::Tensor,
};

use super::{
    Format, Opening,
    common::{kernels, numbers, numpy_names, ranges},
    containers::message_pack::{Item, next_item},
    unread,
};
use crate::{Contents, Value};

/// The kinds of extension.
const ARRAY: u8 = 1;
const COMPLEX: u8 = 2;
const SCALAR: u8 = 3;

/// The key that marks a map as one array in flat pieces, since an extension can't pass 4 GiB.
const CHUNKED: &str = "__msgpack_chunked_array__";

/// Orbax has used this format for its tree, with such a text for each array that it keeps in another file.
const ORBAX_PLACEHOLDER: &[u8] = b"PLACEHOLDER://";

pub(crate) fn read(file: &Window, opening: &Opening) -> Result<Contents> {
    let mut parser = Parser::new(file, opening);
    let mut tree = parser.value(1)?;
    if parser.input.remaining() > 0 {
        return Err(malformed!("other bytes follow its MessagePack, from byte {}", parser.input.position()));
    }

    let mut checkpoint = Contents::new();
    take_tensors(&mut tree, "", &mut checkpoint, opening)?;
    if checkpoint.tensors().is_empty() {
        return Err(ErrorKind::NotACheckpoint { looks_like: Some("MessagePack data without Flax's arrays") }.into());
    }
    if !tree.is_empty() {
        checkpoint.values = tree;
    }
    kernels::mark_in_out(&mut checkpoint);
    checkpoint.set_format(Format::Flax);
    Ok(checkpoint)
}

/// Moves the tensors of `branch` into `checkpoint`. Returns whether the branch held nothing else.
fn take_tensors(branch: &mut Value, path: &str, checkpoint: &mut Contents, opening: &Opening) -> Result<bool> {
    let mut take_child = |key: &str, child: &mut Value| {
        opening.index.spend_allocation((path.len() + key.len()) as u64)?;
        let child_path = if path.is_empty() { key.into() } else { format!("{path}.{key}") };
        take_tensors(child, &child_path, checkpoint, opening)
    };
    let mut is_used_up = !branch.is_empty();
    match branch {
        Value::Map(entries) => {
            for (key, mut child) in std::mem::take(entries) {
                if !take_child(&key, &mut child)? {
                    is_used_up = false;
                    entries.push((key, child));
                }
            }
        }
        Value::List(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                is_used_up &= take_child(&index.to_string(), item)?;
            }
        }
        Value::Tensor(tensor) => {
            opening.add(checkpoint, Tensor::clone(tensor).named(path))?;
            *branch = Value::Null;
        }
        _ => is_used_up = false,
    }
    Ok(is_used_up)
}

struct Parser<'a> {
    input: Cursor,
    opening: &'a Opening,
}

impl<'a> Parser<'a> {
    fn new(input: &Window, opening: &'a Opening) -> Self {
        Self { input: Cursor::new(input.clone()), opening }
    }

    /// The next value, which lies inside `depth` containers.
    fn value(&mut self, depth: usize) -> Result<Value> {
        self.opening.limits.check_nesting(depth)?;
        let budget = &self.opening.index;
        Ok(match next_item(&mut self.input)? {
            Item::Null => Value::Null,
            Item::Bool(value) => Value::Bool(value),
            Item::Int(value) => Value::Int(value),
            Item::Float(value) => Value::Float(value),
            Item::Text(text) => match self.read_back(&text)? {
                text if text.starts_with(ORBAX_PLACEHOLDER) => return Err(unread::refuse(unread::ORBAX).into()),
                text => Value::Text(String::from_utf8_lossy(&text).into_owned()),
            },
            Item::Bytes(bytes) => Value::Bytes(self.read_back(&bytes)?),
            Item::List(len) => {
                let mut items = Vec::new();
                for _ in 0..len {
                    budget.push(&mut items, self.value(depth + 1)?)?;
                }
                Value::List(items)
            }
            Item::Map(len) => {
                let mut entries = Vec::new();
                for _ in 0..len {
                    budget.push(&mut entries, (self.key(depth + 1)?, self.value(depth + 1)?))?;
                }
                let is_chunked = entries.iter().any(|(key, _)| key == CHUNKED);
                let map = Value::Map(entries);
                if is_chunked { Value::Tensor(joined(&map)?.into()) } else { map }
            }
            Item::Extension(kind, content) => Self::new(&content, self.opening).extension(kind, depth + 1)?,
        })
    }

    fn key(&mut self, depth: usize) -> Result<String> {
        match self.value(depth)? {
            Value::Text(key) => Ok(key),
            Value::Int(key) => Ok(key.to_string()),
            _ => Err(malformed!("its MessagePack has a key that is neither a string nor an integer")),
        }
    }

    /// Reads what was just stepped over. It is likely still in the buffer.
    fn read_back(&mut self, skipped: &Window) -> Result<Vec<u8>> {
        self.opening.index.spend_allocation(skipped.len())?;
        self.input.seek_relative(-skipped.len().cast_signed())?;
        self.input.bytes(skipped.len())
    }

    /// The value of an extension, whose content is all of the input.
    fn extension(mut self, kind: u8, depth: usize) -> Result<Value> {
        match kind {
            ARRAY => Ok(Value::Tensor(self.array(depth)?.into())),
            COMPLEX => self.value(depth),
            SCALAR => match self.array(depth)? {
                scalar if scalar.has_data() && scalar.shape().is_empty() => Ok(numbers::as_values(scalar)?.remove(0)),
                other => Ok(Value::Tensor(other.into())),
            },
            _ => {
                self.opening.index.spend_allocation(self.input.remaining())?;
                Ok(Value::Bytes(self.input.bytes(self.input.remaining())?))
            }
        }
    }

    /// A list of the shape, the type's name and the bytes.
    fn array(&mut self, depth: usize) -> Result<Tensor> {
        let Item::List(3) = next_item(&mut self.input)? else { return Err(bad_array()) };
        let (Value::List(lengths), Value::Text(type_name), Item::Bytes(bytes)) =
            (self.value(depth)?, self.value(depth)?, next_item(&mut self.input)?)
        else {
            return Err(bad_array());
        };
        self.opening.index.spend(size_of::<Tensor>() as u64)?;
        let (shape, range) = (shape_of(lengths.iter())?, (0, bytes.len()));
        match numpy_names::dtype(&type_name) {
            Some(dtype) => ranges::tensor_at(&bytes, range, dtype, &shape),
            None => ranges::unknown_at(&bytes, range, &type_name, &shape),
        }
    }
}

/// The array that a chunked `map` stands for. Flax writes its two lists as maps with the keys `0`, `1` and so on.
fn joined(map: &Value) -> Result<Tensor> {
    let items = |key| match map.get(key) {
        Some(Value::Map(entries)) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(index, _)| (index.len(), index));
            Ok(entries.into_iter().map(|(_, item)| item))
        }
        _ => Err(bad_array()),
    };
    let as_chunk = |item: &Value| match item {
        Value::Tensor(chunk) if chunk.shape().len() == 1 => Ok(Tensor::clone(chunk)),
        _ => Err(bad_array()),
    };
    let chunks = items("chunks")?.map(as_chunk).collect::<Result<Vec<_>>>()?;
    let shape = shape_of(items("shape")?)?;
    Tensor::join(&chunks, 0).and_then(|flat| flat.reshape(shape)).map_err(|_| bad_array())
}

fn shape_of<'a>(lengths: impl Iterator<Item = &'a Value>) -> Result<Axes<usize>> {
    let axis = |len: &Value| match len {
        Value::Int(len) => shape::axis(u64::try_from(*len).map_err(|_| bad_array())?),
        _ => Err(bad_array()),
    };
    lengths.map(axis).collect()
}

fn bad_array() -> Error {
    malformed!("one of its Flax arrays is not well formed")
}
