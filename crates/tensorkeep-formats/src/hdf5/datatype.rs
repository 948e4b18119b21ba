//! What an array's elements are, and how many it has. HDF5 calls these its datatype and its dataspace.

use tensorkeep_core::base::{DType, Result, shape};

use super::file::{Fields, File, damaged, size_for};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Number {
    pub(super) dtype: DType,
    pub(super) is_big_endian: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Number(Number),
    /// Text of one length, padded with zeros.
    FixedText,
    /// Where in a global heap each text lies.
    HeapText,
    /// Bytes of which the file says nothing.
    Opaque,
    /// Anything else, by its name.
    Other(&'static str),
}

#[derive(Clone, Copy)]
pub(super) struct Datatype {
    pub(super) class: Class,
    /// The bytes of one element.
    pub(super) size: usize,
}

/// What every datatype starts with.
struct Head {
    class: u8,
    version: u8,
    flags: [u8; 3],
    size: usize,
}

impl Datatype {
    pub(super) fn parse(fields: &mut Fields<'_>) -> Result<Self> {
        let head = Head::parse(fields)?;
        let number_or = |number: Option<Number>, name| match number {
            Some(number) if number.dtype.width() == head.size => Class::Number(number),
            _ => Class::Other(name),
        };
        let class = match head.class {
            0 | 1 | 4 => number_or(head.real(fields)?, "HDF5 number of unusual bits"),
            3 => Class::FixedText,
            5 => Class::Opaque,
            6 => number_or(head.pair(fields)?, "HDF5 compound"),
            7 => Class::Other("HDF5 reference"),
            8 => number_or(head.enumeration(fields)?, "HDF5 enum"),
            9 if head.flags[0] & 0xf == 1 => Class::HeapText,
            9 => Class::Other("HDF5 ragged array"),
            10 => Class::Other("HDF5 array type"),
            11 => number_or(Head::parse(fields)?.real(fields)?.and_then(complex_of), "HDF5 complex"),
            _ => Class::Other("unknown HDF5 type"),
        };
        Ok(Self { class, size: head.size })
    }
}

impl Head {
    fn parse(fields: &mut Fields<'_>) -> Result<Self> {
        let (first, flags, size) = (fields.u8()?, fields.array()?, fields.u32()? as usize);
        if size == 0 {
            return Err(damaged("datatype"));
        }
        Ok(Self { class: first & 0xf, version: first >> 4, flags, size })
    }

    /// An integer, a bit field or a float, if it uses its bits in the usual way.
    fn real(&self, fields: &mut Fields<'_>) -> Result<Option<Number>> {
        if !matches!(self.class, 0 | 1 | 4) {
            return Ok(None);
        }
        let (first_bit, bits) = (fields.u16()?, fields.u16()?);
        let dtype = if self.class == 1 {
            let [_, exponent_bits, _, mantissa_bits] = fields.array()?;
            float(exponent_bits, mantissa_bits, fields.u32()?)
        } else {
            integer(bits, self.flags[0] & 8 != 0)
        };
        let dtype =
            dtype.filter(|dtype| first_bit == 0 && dtype.bits() == usize::from(bits) && dtype.width() == self.size);
        Ok(dtype.map(|dtype| Number { dtype, is_big_endian: self.flags[0] & 1 != 0 }))
    }

    fn member_count(&self) -> u16 {
        u16::from_le_bytes([self.flags[0], self.flags[1]])
    }

    fn member_name(&self, fields: &mut Fields<'_>) -> Result<String> {
        let start = fields.position();
        let name = fields.terminated_text()?;
        if self.version < 3 {
            let len = fields.position() - start;
            fields.skip(len.next_multiple_of(8) - len)?;
        }
        Ok(name)
    }

    /// h5py stores a complex number as a compound of `r` and `i`.
    fn pair(&self, fields: &mut Fields<'_>) -> Result<Option<Number>> {
        if self.member_count() != 2 {
            return Ok(None);
        }
        let mut part = |expected_name, expected_offset| -> Result<Option<Number>> {
            let name = self.member_name(fields)?;
            let offset = fields.uint(if self.version < 3 { 4 } else { size_for(self.size as u64) })?;
            let unused_dimensions = if self.version == 1 { 28 } else { 0 };
            fields.skip(unused_dimensions)?;
            Ok(Self::parse(fields)?.real(fields)?.filter(|_| name == expected_name && offset == expected_offset))
        };
        let Some(real) = part("r", 0)? else { return Ok(None) };
        Ok(part("i", self.size as u64 / 2)?.filter(|imaginary| *imaginary == real).and_then(complex_of))
    }

    /// The integers that stand for the names. h5py stores a boolean as one of `FALSE` and `TRUE`.
    fn enumeration(&self, fields: &mut Fields<'_>) -> Result<Option<Number>> {
        let Some(base) = Self::parse(fields)?.real(fields)? else { return Ok(None) };
        let is_bool = self.size == 1
            && self.member_count() == 2
            && [self.member_name(fields)?, self.member_name(fields)?] == ["FALSE", "TRUE"];
        Ok(Some(if is_bool { Number { dtype: DType::Bool, ..base } } else { base }))
    }
}

fn integer(bits: u16, is_signed: bool) -> Option<DType> {
    let (unsigned, signed) = match bits {
        8 => (DType::U8, DType::I8),
        16 => (DType::U16, DType::I16),
        32 => (DType::U32, DType::I32),
        64 => (DType::U64, DType::I64),
        _ => return None,
    };
    Some(if is_signed { signed } else { unsigned })
}

fn float(exponent_bits: u8, mantissa_bits: u8, bias: u32) -> Option<DType> {
    match (exponent_bits, mantissa_bits, bias) {
        (5, 10, 15) => Some(DType::F16),
        (8, 7, 127) => Some(DType::BF16),
        (8, 23, 127) => Some(DType::F32),
        (11, 52, 1023) => Some(DType::F64),
        _ => None,
    }
}

fn complex_of(part: Number) -> Option<Number> {
    let dtype = [DType::C32, DType::C64, DType::C128].into_iter().find(|dtype| dtype.component() == part.dtype)?;
    Some(Number { dtype, ..part })
}

pub(super) struct Dataspace {
    pub(super) shape: Vec<usize>,
    /// What each axis may grow to, if there is a limit.
    pub(super) largest: Vec<Option<u64>>,
}

impl Dataspace {
    /// None for the null dataspace, which is h5py's `Empty`.
    pub(super) fn parse(file: &File<'_>, fields: &mut Fields<'_>) -> Result<Option<Self>> {
        let [version, rank, flags, kind] = fields.array()?;
        match (version, kind) {
            (1, _) => drop(fields.skip(4)?),
            (2, 2) => return Ok(None),
            (2, _) => {}
            _ => return Err(damaged("dataspace")),
        }
        let shape: Vec<usize> = (0..rank).map(|_| shape::axis(fields.length()?)).collect::<Result<_>>()?;
        shape::byte_len(DType::U8, &shape)?;
        let has_largest = flags & 1 != 0;
        let largest =
            |&len: &usize| if has_largest { fields.optional_uint(file.length_size) } else { Ok(Some(len as u64)) };
        let largest = shape.iter().map(largest).collect::<Result<_>>()?;
        Ok(Some(Self { shape, largest }))
    }
}
