//! Changes to elements in place that keep their type.

use half::{bf16, f16};

use crate::base::DType;

const SIGN: u8 = 0x80;

/// The two halves of a complex number swap separately.
pub fn swap_bytes(dtype: DType, bytes: &mut [u8]) {
    fn reverse_each<const WIDTH: usize>(bytes: &mut [u8]) {
        bytes.as_chunks_mut::<WIDTH>().0.iter_mut().for_each(|element| element.reverse());
    }
    match dtype.component().width() {
        2 => reverse_each::<2>(bytes),
        4 => reverse_each::<4>(bytes),
        8 => reverse_each::<8>(bytes),
        _ => {}
    }
}

pub fn conjugate(dtype: DType, bytes: &mut [u8]) {
    if dtype.is_complex() {
        flip_signs(dtype.width(), bytes);
    }
}

pub fn negate(dtype: DType, bytes: &mut [u8]) {
    let width = dtype.component().width();
    if dtype.component().is_float() {
        return flip_signs(width, bytes);
    }
    for element in bytes.chunks_exact_mut(width) {
        let mut wide = [0; 8];
        wide[..width].copy_from_slice(element);
        element.copy_from_slice(&u64::from_le_bytes(wide).wrapping_neg().to_le_bytes()[..width]);
    }
}

/// Adds `input` to `sums` as PyTorch would. 8-bit floats, which it can't add, are copied.
pub fn add(dtype: DType, input: &[u8], sums: &mut [u8]) {
    macro_rules! each {
        ($type:ty, $add:expr) => {
            for (&value, sum) in input.as_chunks().0.iter().zip(sums.as_chunks_mut().0) {
                *sum = $add(<$type>::from_le_bytes(*sum), <$type>::from_le_bytes(value)).to_le_bytes();
            }
        };
    }
    match dtype.component() {
        DType::F64 => each!(f64, |a: f64, b: f64| a + b),
        DType::F32 => each!(f32, |a: f32, b: f32| a + b),
        DType::F16 => each!(f16, |a: f16, b: f16| a + b),
        DType::BF16 => each!(bf16, |a: bf16, b: bf16| a + b),
        DType::I64 | DType::U64 => each!(u64, u64::wrapping_add),
        DType::I32 | DType::U32 => each!(u32, u32::wrapping_add),
        DType::I16 | DType::U16 => each!(u16, u16::wrapping_add),
        DType::I8 | DType::U8 => each!(u8, u8::wrapping_add),
        DType::Bool => each!(u8, u8::max),
        _ => sums.copy_from_slice(input),
    }
}

fn flip_signs(width: usize, bytes: &mut [u8]) {
    bytes.iter_mut().skip(width - 1).step_by(width).for_each(|last| *last ^= SIGN);
}
