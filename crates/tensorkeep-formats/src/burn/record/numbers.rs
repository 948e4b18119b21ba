//! Tensor data that is spelled out as a list of numbers. It stays in the file, and is parsed again when it is read.

use std::sync::Arc;

use tensorkeep_core::{
    base::{DType, Result, malformed},
    io::{Source, Window},
};

use super::tokens::{Items, Scalar, Syntax, Token, Tokens};

/// How many numbers lie between two bookmarks, and so the most that a read parses in vain.
const BOOKMARK_INTERVAL: u64 = 1024;

#[derive(Clone)]
pub(super) struct Numbers {
    file: Window,
    syntax: Syntax,
    bookmarks: Arc<[(u64, Items)]>,
    pub(super) count: u64,
    pub(super) kind: Kind,
    /// The largest integer, or 0 if none is positive.
    pub(super) largest: i128,
}

/// The most telling kind of number in a list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Empty,
    Unsigned,
    Signed,
    Bool,
    /// Null too, which JSON has for a float that isn't finite.
    Float,
}

impl Numbers {
    /// Steps over the rest of a list that was just opened, unless it holds anything but scalars.
    pub(super) fn scan(tokens: &mut Tokens, file: &Window, syntax: Syntax, mut items: Items) -> Result<Option<Self>> {
        let (mut bookmarks, mut count, mut kind) = (Vec::new(), 0u64, Kind::Empty);
        let mut largest = 0;
        loop {
            if count.is_multiple_of(BOOKMARK_INTERVAL) {
                bookmarks.push((tokens.position(), items));
            }
            if !tokens.has_more(&mut items)? {
                return Ok(Some(Self {
                    file: file.clone(),
                    syntax,
                    bookmarks: bookmarks.into(),
                    count,
                    kind,
                    largest,
                }));
            }
            let token = tokens.next()?;
            if let Token::Scalar(Scalar::Int(value)) = token {
                largest = largest.max(value);
            }
            kind = kind.max(match token {
                Token::Scalar(Scalar::Int(0..)) => Kind::Unsigned,
                Token::Scalar(Scalar::Int(_)) => Kind::Signed,
                Token::Scalar(Scalar::Bool(_)) => Kind::Bool,
                Token::Scalar(Scalar::Float(_) | Scalar::Null) => Kind::Float,
                _ => return Ok(None),
            });
            count += 1;
        }
    }

    /// The numbers from the one at `first`, which is at most their count.
    pub(super) fn starting_at(&self, first: u64) -> Result<impl Iterator<Item = Result<Scalar>>> {
        let (position, mut items) = self.bookmarks[(first / BOOKMARK_INTERVAL) as usize];
        let mut tokens = Tokens::new(&self.file, self.syntax);
        tokens.seek(position)?;
        let mut next = move || match (tokens.has_more(&mut items)?, tokens.next()?) {
            (true, Token::Scalar(scalar)) => Ok(scalar),
            _ => tokens.damaged("a number"),
        };
        (0..first % BOOKMARK_INTERVAL).try_for_each(|_| next().map(drop))?;
        Ok((first..self.count).map(move |_| next()))
    }

    /// The bytes that the numbers have as `dtype` values.
    pub(super) fn to_window(&self, dtype: DType) -> Window {
        Window::new(Elements { numbers: self.clone(), dtype })
    }
}

struct Elements {
    numbers: Numbers,
    dtype: DType,
}

impl Elements {
    fn bits(&self, scalar: Scalar) -> Result<u64> {
        let fits = |value: i128| match self.dtype {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => matches!(value >> (self.dtype.bits() - 1), 0 | -1),
            _ => value >> self.dtype.bits() == 0,
        };
        Ok(match (scalar, self.dtype) {
            (Scalar::Bool(value), DType::Bool) => value.into(),
            (Scalar::Float(value), DType::F32) => (value as f32).to_bits().into(),
            (Scalar::Float(value), DType::F64) => value.to_bits(),
            (Scalar::Null, DType::F32 | DType::F64) => self.bits(Scalar::Float(f64::NAN))?,
            (Scalar::Int(value), DType::F32 | DType::F64) => self.bits(Scalar::Float(value as f64))?,
            // A 16-bit float is written as its bits.
            (Scalar::Int(value), _) if fits(value) => value as u64,
            (_, dtype) => return Err(malformed!("its list of {dtype} values holds something else")),
        })
    }
}

impl Source for Elements {
    fn size(&self) -> u64 {
        self.numbers.count * self.dtype.width() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let width = self.dtype.width();
        let (mut skipped, mut rest) = ((offset % width as u64) as usize, buffer);
        for scalar in self.numbers.starting_at(offset / width as u64)?.take((skipped + rest.len()).div_ceil(width)) {
            let slot;
            (slot, rest) = rest.split_at_mut(rest.len().min(width - skipped));
            slot.copy_from_slice(&self.bits(scalar?)?.to_le_bytes()[skipped..][..slot.len()]);
            skipped = 0;
        }
        Ok(())
    }

    fn name(&self) -> Option<&str> {
        self.numbers.file.name()
    }
}
