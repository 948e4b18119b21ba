//! Casting one element at a time. This defines what every cast means; the faster loops must agree with it.

use core::cmp::Ordering;

use half::{bf16, f16};

use super::float8;
use crate::base::DType;

/// Any element's value, exactly.
#[derive(Clone, Copy)]
enum Number {
    Int(i128),
    Float(f64),
}

/// Casts between real types of whole bytes, and counts the finite values that were out of range.
pub(super) fn cast(from: DType, to: DType, input: &[u8], output: &mut [u8]) -> u64 {
    let pairs = input.chunks_exact(from.width()).zip(output.chunks_exact_mut(to.width()));
    pairs.map(|(input, output)| u64::from(Number::load(from, input).store(to, output))).sum()
}

impl Number {
    #[inline(always)]
    fn load(dtype: DType, bytes: &[u8]) -> Self {
        let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let spare = 64 - dtype.bits();
        match dtype {
            DType::Bool => Self::Int((bits != 0).into()),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => Self::Int(((bits << spare) as i64 >> spare).into()),
            DType::F16 => Self::Float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Self::Float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Self::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Float(f64::from_bits(bits)),
            _ => {
                float8::values(dtype).map_or(Self::Int(bits.into()), |values| Self::Float(values[bits as usize].into()))
            }
        }
    }

    /// Returns whether a finite value was out of range.
    #[inline(always)]
    fn store(self, dtype: DType, output: &mut [u8]) -> bool {
        // PyTorch rounds a float once, and an integer twice: to `f32` first.
        let (single, double) = match self {
            Self::Int(value) => (value as f32, value as f64),
            Self::Float(value) if dtype == DType::F32 => (value as f32, value),
            Self::Float(value) => (round_to_odd(value), value),
        };
        let (bits, out_of_range) = match dtype {
            DType::Bool => ((double != 0.0).into(), false),
            DType::F64 => (double.to_bits(), false),
            DType::F32 => (single.to_bits().into(), single.is_infinite()),
            DType::F16 => (f16::from_f32(single).to_bits().into(), f16::from_f32(single).is_infinite()),
            DType::BF16 => (bf16::from_f32(single).to_bits().into(), bf16::from_f32(single).is_infinite()),
            _ if dtype.is_float() => {
                let (code, too_large) = float8::encode(dtype, single);
                (code.into(), too_large || single.is_infinite())
            }
            _ => self.to_int(dtype),
        };
        output.copy_from_slice(&bits.to_le_bytes()[..output.len()]);
        out_of_range && double.is_finite()
    }

    /// Integers wrap, as in PyTorch. Floats truncate and, where PyTorch leaves the result undefined, saturate.
    fn to_int(self, dtype: DType) -> (u64, bool) {
        let (min, max) = match dtype {
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => (0, (1 << dtype.bits()) - 1),
            _ => (-1 << (dtype.bits() - 1), (1 << (dtype.bits() - 1)) - 1),
        };
        let (exact, kept) = match self {
            Self::Int(value) => (value, value),
            Self::Float(value) => (value as i128, (value as i128).clamp(min, max)),
        };
        (kept as u64, !(min..=max).contains(&exact))
    }
}

/// An `f32` whose last bit records whether anything was cut off, so that rounding it again is like rounding once.
fn round_to_odd(double: f64) -> f32 {
    let single = double as f32;
    match f64::from(single).abs().partial_cmp(&double.abs()) {
        Some(Ordering::Greater) => f32::from_bits((single.to_bits() - 1) | 1),
        Some(Ordering::Less) => f32::from_bits(single.to_bits() | 1),
        _ => single,
    }
}
