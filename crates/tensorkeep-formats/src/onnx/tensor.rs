//! ONNX's `TensorProto`, whose values lie in it as bytes, in it as a list, or in another file.

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{Axes, DType, Result, malformed, shape, unsupported},
    io::{Folder, Window},
    tensor::{Body, Storage, Tensor},
};

use super::{
    elements,
    protobuf::{Field, Parser, Span},
    varints::Varints,
};
use crate::Value;

#[derive(Default)]
pub(super) struct TensorProto {
    pub(super) name: String,
    dims: Vec<u64>,
    element_type: u64,
    data: Data,
    strings: Vec<Value>,
    is_external: bool,
    /// Where an external tensor lies: its `location`, `offset` and `length`.
    place: Vec<(String, String)>,
}

#[derive(Default)]
enum Data {
    #[default]
    Absent,
    /// `raw_data`, or a packed list of floats or doubles, which has the same bytes.
    Bytes(Span),
    /// A packed list of integers, which also carries booleans and the bits of small floats.
    Varints(Span),
    /// A list that is not one packed run. The schema asks for one, so no usual writer does this.
    Scattered,
}

impl TensorProto {
    pub(super) fn parse(parser: &mut Parser, mut message: Span) -> Result<Self> {
        let mut proto = Self::default();
        while let Some(field) = parser.next_field(&mut message)? {
            match field {
                (1, dims) => push_dims(parser, &mut proto.dims, dims)?,
                (2, Field::Int(number)) => proto.element_type = number,
                (6, Field::Span(span)) => {
                    let text = parser.text(span)?;
                    parser.push(&mut proto.strings, Value::Text(text))?;
                }
                (8, Field::Span(span)) => proto.name = parser.text(span)?,
                (9, Field::Span(span)) => proto.data = Data::Bytes(span),
                (4 | 10, Field::Span(span)) if matches!(proto.data, Data::Absent) => proto.data = Data::Bytes(span),
                (5 | 7 | 11, Field::Span(span)) if matches!(proto.data, Data::Absent) => {
                    proto.data = Data::Varints(span);
                }
                (4 | 5 | 7 | 10 | 11, _) => proto.data = Data::Scattered,
                (13, Field::Span(span)) => {
                    let entry = parser.pair(span)?;
                    parser.push(&mut proto.place, entry)?;
                }
                (14, Field::Int(location)) => proto.is_external = location == 1,
                _ => {}
            }
        }
        Ok(proto)
    }

    fn element_count(&self) -> u64 {
        self.dims.iter().copied().fold(1, u64::saturating_mul)
    }

    /// The tensor, or for strings a list of them.
    pub(super) fn into_value(self, parser: &Parser, files: &mut ExternalFiles<'_>) -> Result<Value> {
        if self.element_type == elements::STRING {
            return Ok(Value::List(self.strings));
        }
        let tensor = self.tensor(parser, files).map_err(|error| error.at_tensor(&self.name))?;
        Ok(Value::Tensor(tensor.into()))
    }

    fn tensor(&self, parser: &Parser, files: &mut ExternalFiles<'_>) -> Result<Tensor> {
        let shape = shape_of(&self.dims)?;
        let Some(dtype) = elements::dtype(self.element_type) else {
            return self.listed(parser, &elements::name(self.element_type), shape);
        };
        if dtype.is_packed() && self.element_count() % 2 == 1 {
            return self.listed(parser, "F4 of odd length", shape);
        }
        let needed = shape::byte_len(dtype, &shape)? as u64;
        let unreadable = |error| Ok(Tensor::new(dtype, shape.clone(), Body::Unreadable(error)));
        let bytes = match self.data {
            _ if self.is_external => match files.open(self.entry("location").unwrap_or_default())? {
                Some(file) => self.place_in(&file, needed)?,
                None => return unreadable(unsupported!("its data is in another file, so open the model by its path")),
            },
            Data::Absent => Window::memory([]),
            Data::Bytes(span) => parser.window(span)?,
            Data::Varints(_) if dtype.is_complex() => return Err(malformed!("its complex values are integers")),
            Data::Varints(span) => {
                let width = if dtype.is_packed() { 1 } else { dtype.width() };
                Window::new(Varints::new(parser.window(span)?, needed / width as u64, width)?)
            }
            Data::Scattered => {
                return unreadable(unsupported!("its list of values is not packed; save it again with `onnx.save`"));
            }
        };
        if bytes.len() != needed {
            return Err(malformed!("{dtype} {shape:?} needs {needed} bytes, but has {}", bytes.len()));
        }
        Tensor::dense(Storage::stored(bytes, None), dtype, shape)
    }

    /// A tensor that is an error to read.
    fn listed(&self, parser: &Parser, type_name: &str, shape: Axes<usize>) -> Result<Tensor> {
        let stored = match self.data {
            Data::Bytes(span) | Data::Varints(span) => parser.window(span)?,
            Data::Absent | Data::Scattered => Window::memory([]),
        };
        Tensor::of_unknown_type(type_name, Tensor::bytes_of(Storage::stored(stored, None))?, shape)
    }

    fn entry(&self, key: &str) -> Option<&str> {
        self.place.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    fn place_in(&self, file: &Window, needed: u64) -> Result<Window> {
        let number = |key, default| match self.entry(key) {
            Some(text) => text.parse().map_err(|_| malformed!("its external `{key}` is `{text}`, not a number")),
            None => Ok(default),
        };
        let (offset, len): (u64, u64) = (number("offset", 0)?, number("length", needed)?);
        file.require(offset.saturating_add(len)).map_err(|error| error.in_file(file.name()))?;
        file.slice(offset, len)
    }
}

/// A `SparseTensorProto` with its name. It is listed, and is an error to read.
pub(super) fn sparse(parser: &mut Parser, mut message: Span) -> Result<Tensor> {
    let stored = Tensor::bytes_of(Storage::stored(parser.window(message)?, None))?.named("bytes");
    let (mut values, mut dims) = (TensorProto::default(), Vec::new());
    while let Some(field) = parser.next_field(&mut message)? {
        match field {
            (1, Field::Span(span)) => values = TensorProto::parse(parser, span)?,
            (3, field) => push_dims(parser, &mut dims, field)?,
            _ => {}
        }
    }
    let dtype = elements::dtype(values.element_type).unwrap_or(DType::U8);
    Ok(Tensor::encoded("sparse ONNX".into(), vec![stored], None, dtype, shape_of(&dims)?)?.named(values.name))
}

/// The schema's two versions differ on whether this list is packed.
fn push_dims(parser: &mut Parser, dims: &mut Vec<u64>, field: Field) -> Result<()> {
    match field {
        Field::Int(len) => parser.push(dims, len)?,
        Field::Span(mut list) => {
            while let Some(len) = parser.next_int(&mut list)? {
                parser.push(dims, len)?;
            }
        }
        Field::Fixed(_) => return Err(malformed!("a tensor's shape is not made of integers")),
    }
    Ok(())
}

fn shape_of(dims: &[u64]) -> Result<Axes<usize>> {
    dims.iter().map(|&len| shape::axis(len)).collect()
}

/// The files beside a model that hold its data.
pub(super) struct ExternalFiles<'a> {
    folder: Option<&'a dyn Folder>,
    opened: HashMap<String, Window>,
    /// The paths of all that the model names, opened or not.
    pub(super) locations: HashSet<String>,
}

impl<'a> ExternalFiles<'a> {
    pub(super) fn new(folder: Option<&'a dyn Folder>) -> Self {
        Self { folder, opened: HashMap::new(), locations: HashSet::new() }
    }

    /// None if the model came from no folder.
    fn open(&mut self, location: &str) -> Result<Option<Window>> {
        let location = location.trim_start_matches("./");
        self.locations.insert(location.into());
        let Some(folder) = self.folder else { return Ok(None) };
        if !self.opened.contains_key(location) {
            self.opened.insert(location.into(), folder.require(location)?);
        }
        Ok(self.opened.get(location).cloned())
    }

    /// The size of those that were opened.
    pub(super) fn stored_len(&self) -> u64 {
        self.opened.values().map(Window::len).fold(0, u64::saturating_add)
    }
}
