//! The header of a .npy file: a magic number, a version, a length, and then a dict as Python prints it.
//!
//! The dict is parsed with `winnow`, in one pass and to a bounded depth. `py_literal` takes twice as long for each
//! bracket that nests, and doesn't know Python 2's `3L`.

use tensorkeep_core::{
    base::{Axes, Result, malformed, shape::MAX_RANK, unsupported},
    io::Window,
    tensor::Tensor,
};
use winnow::{
    Parser,
    ascii::{alphanumeric1, dec_uint, multispace0},
    combinator::{alt, delimited, dispatch, fail, opt, preceded, repeat, terminated},
    error::EmptyError,
    token::{any, none_of, one_of},
};

use super::array::NumpyType;
use crate::Opening;

const MAGIC: [u8; 6] = *b"\x93NUMPY";
/// The size of the magic number, the version and the length, in version 1 and after it.
const SHORT_PREAMBLE: usize = 10;
const LONG_PREAMBLE: usize = 12;
/// NumPy pads the header to a multiple of this.
const ALIGNMENT: usize = 64;
/// How deep the brackets of a structured type may nest.
const DEEPEST_TYPE: usize = 64;

pub(super) struct Header {
    /// A type such as `<f4`, or the list of a structured type's fields as the header spells it.
    pub(super) descr: String,
    pub(super) fortran: bool,
    pub(super) shape: Axes<usize>,
    /// All the bytes before the data.
    pub(super) bytes: Vec<u8>,
}

impl Header {
    /// Whether the file starts as an array does.
    pub(super) fn starts(file: &Window) -> Result<bool> {
        Ok(file.len() >= MAGIC.len() as u64 && file.array(0)? == MAGIC)
    }

    pub(super) fn read(file: &Window, opening: &Opening) -> Result<Self> {
        let [magic @ .., version, _minor, len_low, len_high] = file.array::<SHORT_PREAMBLE>(0)?;
        if magic != MAGIC {
            return Err(malformed!("it is not a NumPy array"));
        }
        let (preamble, dict_len) = match version {
            1 => (SHORT_PREAMBLE, u16::from_le_bytes([len_low, len_high]).into()),
            2 | 3 => (LONG_PREAMBLE, u32::from_le_bytes(file.array(8)?)),
            _ => return Err(unsupported!("this is version {version} of .npy, and the newest known is 3")),
        };
        let bytes = opening.read_index(&file.slice(0, preamble as u64 + u64::from(dict_len))?)?;
        // Each byte that is not UTF-8 becomes three.
        opening.index.check(3 * bytes.len() as u64)?;
        let text = String::from_utf8_lossy(&bytes[preamble..]);
        let Ok(Fields { descr: Some(descr), fortran: Some(fortran), shape: Some(shape) }) = dict(&mut &*text) else {
            return Err(malformed!("its NumPy header can't be read"));
        };
        Ok(Self { descr: descr.into(), fortran, shape: shape.into(), bytes })
    }

    /// The bytes that go before a tensor's row-major values. NumPy must have its type.
    pub(super) fn bytes_for(tensor: &Tensor) -> Vec<u8> {
        let byte_order = if tensor.dtype.width() == 1 { '|' } else { '<' };
        let code = NumpyType::code(tensor.dtype).unwrap_or_default();
        let shape: String = tensor.shape.iter().map(|len| format!("{len},")).collect();
        let dict = format!("{{'descr': '{byte_order}{code}', 'fortran_order': False, 'shape': ({shape})}}");
        let padded_len = (SHORT_PREAMBLE + dict.len() + 1).next_multiple_of(ALIGNMENT) - SHORT_PREAMBLE;
        let padded = format!("{dict:width$}\n", width = padded_len - 1);
        let version = [1, 0];
        [&MAGIC[..], &version, &(padded_len as u16).to_le_bytes(), padded.as_bytes()].concat()
    }
}

type Parsed<T> = Result<T, EmptyError>;

#[derive(Default)]
struct Fields<'a> {
    descr: Option<&'a str>,
    fortran: Option<bool>,
    shape: Option<Vec<usize>>,
}

fn dict<'a>(input: &mut &'a str) -> Parsed<Fields<'a>> {
    let mut fields = Fields::default();
    spaced('{').parse_next(input)?;
    while let Some(key) = opt(terminated(string, spaced(':'))).parse_next(input)? {
        match key {
            "descr" => fields.descr = Some(alt((string, literal(DEEPEST_TYPE).take())).parse_next(input)?),
            "fortran_order" => {
                fields.fortran = Some(alt(("True".value(true), "False".value(false))).parse_next(input)?)
            }
            "shape" => fields.shape = Some(shape(input)?),
            _ => literal(DEEPEST_TYPE).parse_next(input)?,
        }
        separator(input)?;
    }
    '}'.value(()).parse_next(input).map(|()| fields)
}

fn shape(input: &mut &str) -> Parsed<Vec<usize>> {
    let len = terminated(dec_uint::<_, usize, _>, opt('L'));
    // One axis too many gets through, so that the error can name the real fault.
    delimited(spaced('('), repeat(0..=MAX_RANK + 1, terminated(len, separator)), ')').parse_next(input)
}

/// What lies between the quotes, with its escapes as they are.
fn string<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    let quote = preceded(opt('u'), one_of(['\'', '"'])).parse_next(input)?;
    let character = alt((preceded('\\', any), none_of(quote)));
    terminated(repeat::<_, _, (), _, _>(0.., character).take(), quote).parse_next(input)
}

/// Steps over a string, a number, a word, or brackets around those that nest `depth` times at most.
fn literal<'a>(depth: usize) -> impl Parser<&'a str, (), EmptyError> {
    move |input: &mut &'a str| {
        let Some(inner) = depth.checked_sub(1) else { return fail(input) };
        let items = |closer: char| terminated(repeat(0.., terminated(literal(inner), separator)), closer);
        let bracketed = dispatch! { terminated(any, multispace0); '(' => items(')'), '[' => items(']'), _ => fail };
        alt((string.void(), alphanumeric1.void(), bracketed)).parse_next(input)
    }
}

fn separator(input: &mut &str) -> Parsed<()> {
    spaced(opt(',')).void().parse_next(input)
}

fn spaced<'a, T>(parser: impl Parser<&'a str, T, EmptyError>) -> impl Parser<&'a str, T, EmptyError> {
    delimited(multispace0, parser, multispace0)
}
