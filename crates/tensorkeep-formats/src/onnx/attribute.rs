//! ONNX's `AttributeProto`: a node's setting, which may be a subgraph, a tensor or plain numbers.

use tensorkeep_core::{
    base::{Result, malformed},
    tensor::{Tensor, TensorData},
};

use super::protobuf::{Field, Parser, Span};

// The numbers of `AttributeType`.
const FLOAT: u64 = 1;
const INT: u64 = 2;
const STRING: u64 = 3;
const FLOATS: u64 = 6;
const INTS: u64 = 7;
const STRINGS: u64 = 8;

/// Data that a graph holds outside its initializers.
pub(super) enum Content {
    /// A `TensorProto`.
    Dense(Span),
    /// A `SparseTensorProto`.
    Sparse(Span),
    Numbers(Box<Tensor>),
    /// The whole of an attribute that holds text.
    Text(Span),
}

#[derive(Default)]
pub(super) struct Attribute {
    pub(super) name: String,
    pub(super) int: u64,
    pub(super) graphs: Vec<Span>,
    pub(super) tensors: Vec<Content>,
    kind: u64,
    float: f32,
    floats: Vec<f32>,
    ints: Vec<i64>,
    /// Whether it only stands for an attribute of the function that it is in.
    is_reference: bool,
}

impl Attribute {
    pub(super) fn parse(parser: &mut Parser, mut message: Span) -> Result<Self> {
        let mut attribute = Self::default();
        while let Some(field) = parser.next_field(&mut message)? {
            match field {
                (1, Field::Span(span)) => attribute.name = parser.text(span)?,
                (2, Field::Fixed(mut span)) => attribute.float = parser.next_float(&mut span)?.unwrap_or_default(),
                (3, Field::Int(int)) => attribute.int = int,
                (5 | 10, Field::Span(span)) => parser.push(&mut attribute.tensors, Content::Dense(span))?,
                (6 | 11, Field::Span(span)) => parser.push(&mut attribute.graphs, span)?,
                // The schema's two versions differ on whether lists are packed.
                (7, Field::Fixed(mut list) | Field::Span(mut list)) => {
                    while let Some(float) = parser.next_float(&mut list)? {
                        parser.push(&mut attribute.floats, float)?;
                    }
                }
                (8, Field::Int(int)) => parser.push(&mut attribute.ints, int.cast_signed())?,
                (8, Field::Span(mut list)) => {
                    while let Some(int) = parser.next_int(&mut list)? {
                        parser.push(&mut attribute.ints, int.cast_signed())?;
                    }
                }
                (20, Field::Int(kind)) => attribute.kind = kind,
                (21, Field::Span(span)) => attribute.is_reference = !parser.text(span)?.is_empty(),
                (22 | 23, Field::Span(span)) => parser.push(&mut attribute.tensors, Content::Sparse(span))?,
                (2 | 7 | 8, _) => return Err(malformed!("an attribute's numbers are not of its type")),
                _ => {}
            }
        }
        Ok(attribute)
    }

    /// Its numbers or its text, if it holds those. `message` is what it was parsed from.
    pub(super) fn into_plain_data(self, message: Span) -> Result<Option<Content>> {
        if self.is_reference {
            return Ok(None);
        }
        let (float_count, int_count) = (self.floats.len(), self.ints.len());
        let numbers = match self.kind {
            FLOAT => TensorData::from_vec(vec![self.float], [])?,
            INT => TensorData::from_vec(vec![self.int.cast_signed()], [])?,
            FLOATS => TensorData::from_vec(self.floats, [float_count])?,
            INTS => TensorData::from_vec(self.ints, [int_count])?,
            STRING | STRINGS => return Ok(Some(Content::Text(message))),
            _ => return Ok(None),
        };
        Ok(Some(Content::Numbers(Box::new(numbers.into()))))
    }
}
