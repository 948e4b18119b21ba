//! One lane, in plain Rust. It defines what the other types must do.

use half::f16;

use super::{Floats, Words};

impl Floats for f32 {
    const LANES: usize = 1;
    type Words = u32;

    fn splat(value: f32) -> Self {
        value
    }

    fn columns<const N: usize>(rows: &[[f32; N]], first: usize) -> [Self; 4] {
        four(&rows[0], first)
    }

    fn sqrt(self) -> Self {
        self.sqrt()
    }

    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        if self < other { then } else { otherwise }
    }

    fn all_less(self, other: Self) -> bool {
        self < other
    }

    fn to_bits(self) -> u32 {
        self.to_bits()
    }

    fn from_bits(bits: u32) -> Self {
        f32::from_bits(bits)
    }

    fn to_integer(self) -> u32 {
        (self as i32).cast_unsigned()
    }

    fn from_integer(integer: u32) -> Self {
        integer.cast_signed() as f32
    }

    fn to_half(self) -> u32 {
        f16::from_f32(self).to_bits().into()
    }

    fn from_half(half: u32) -> Self {
        f16::from_bits(half as u16).to_f32()
    }
}

impl Words for u32 {
    fn splat(value: u32) -> Self {
        value
    }

    fn store(self, output: &mut [u32]) {
        output[0] = self;
    }
}

/// The four values of a row from column `first`.
#[inline(always)]
pub(super) fn four(row: &[f32], first: usize) -> [f32; 4] {
    *row[first..].first_chunk().expect("the columns are inside the row")
}
