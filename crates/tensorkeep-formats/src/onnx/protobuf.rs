//! Protocol buffers, one field at a time. Unlike a generated parser, it steps over data without reading it.

use std::io::{Seek, SeekFrom};

use tensorkeep_core::{
    base::{Budget, Error, Result, malformed},
    io::{Cursor, Window},
};

/// Bytes of the file that are still to be read: a message, a text or a packed list.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: u64,
    end: u64,
}

pub(super) enum Field {
    Int(u64),
    Span(Span),
    /// A float or a double.
    Fixed(Span),
}

pub(super) struct Parser {
    file: Window,
    cursor: Cursor,
    budget: Budget,
}

impl Parser {
    pub(super) fn new(file: &Window, budget: &Budget) -> Self {
        Self { file: file.clone(), cursor: Cursor::new(file.clone()), budget: budget.clone() }
    }

    pub(super) fn whole_file(&self) -> Span {
        Span { start: 0, end: self.file.len() }
    }

    /// Takes the first field off `message`, and returns it with its number.
    pub(super) fn next_field(&mut self, message: &mut Span) -> Result<Option<(u64, Field)>> {
        let Some(tag) = self.next_int(message)? else { return Ok(None) };
        let field = match tag & 7 {
            0 => Field::Int(self.int(message)?),
            1 => Field::Fixed(self.take(message, 8)?),
            2 => {
                let len = self.int(message)?;
                Field::Span(self.take(message, len)?)
            }
            5 => Field::Fixed(self.take(message, 4)?),
            _ => return Err(damaged_near(message.start)),
        };
        Ok(Some((tag >> 3, field)))
    }

    /// Takes the first integer off a packed `list`.
    pub(super) fn next_int(&mut self, list: &mut Span) -> Result<Option<u64>> {
        if list.start == list.end {
            return Ok(None);
        }
        self.int(list).map(Some)
    }

    /// Takes the first float off a packed `list`.
    pub(super) fn next_float(&mut self, list: &mut Span) -> Result<Option<f32>> {
        if list.start == list.end {
            return Ok(None);
        }
        let float = self.take(list, size_of::<f32>() as u64)?;
        self.cursor.seek(SeekFrom::Start(float.start))?;
        Ok(Some(f32::from_le_bytes(self.cursor.array()?)))
    }

    fn int(&mut self, span: &mut Span) -> Result<u64> {
        self.cursor.seek(SeekFrom::Start(span.start))?;
        let value = varint(&mut self.cursor)?;
        self.take(span, self.cursor.position() - span.start)?;
        Ok(value)
    }

    fn take(&self, span: &mut Span, len: u64) -> Result<Span> {
        let taken = Span { start: span.start, end: span.start.saturating_add(len) };
        if span.end == self.file.len() {
            self.file.require(taken.end)?;
        }
        if taken.end > span.end {
            return Err(damaged_near(span.start));
        }
        span.start = taken.end;
        Ok(taken)
    }

    pub(super) fn text(&mut self, span: Span) -> Result<String> {
        let len = span.end - span.start;
        self.budget.spend_allocation(len)?;
        self.cursor.seek(SeekFrom::Start(span.start))?;
        Ok(String::from_utf8_lossy(&self.cursor.bytes(len)?).into_owned())
    }

    /// A message of two texts, a key and a value.
    pub(super) fn pair(&mut self, mut message: Span) -> Result<(String, String)> {
        self.budget.spend(size_of::<(String, String)>() as u64)?;
        let (mut key, mut value) = Default::default();
        while let Some(field) = self.next_field(&mut message)? {
            match field {
                (1, Field::Span(span)) => key = self.text(span)?,
                (2, Field::Span(span)) => value = self.text(span)?,
                _ => {}
            }
        }
        Ok((key, value))
    }

    /// A dotted name, within the budget.
    pub(super) fn joined(&self, parts: &[&str]) -> Result<String> {
        self.budget.spend_allocation(parts.iter().map(|part| part.len() as u64 + 1).sum())?;
        Ok(parts.join("."))
    }

    /// Adds to a list, within the budget.
    pub(super) fn push<T>(&self, list: &mut Vec<T>, item: T) -> Result<()> {
        self.budget.push(list, item)
    }

    pub(super) fn window(&self, span: Span) -> Result<Window> {
        self.file.slice(span.start, span.end - span.start)
    }
}

/// An integer stored seven bits to a byte, lowest first. The top bit says that another byte follows.
pub(super) fn varint(cursor: &mut Cursor) -> Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let [byte] = cursor.array()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed!("an integer in its ONNX model has more than 64 bits"))
}

fn damaged_near(position: u64) -> Error {
    malformed!("its ONNX model can't be parsed near byte {position}")
}
