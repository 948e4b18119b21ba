//! The little that the encoders ask of a processor: the same operation on many numbers, one to a lane.
//!
//! Every operation rounds as its scalar form does, and none is fused with another, so the results don't depend on the
//! type. A lone `f32` is the portable one.
//!
//! Code that is generic over these traits gets its instruction set by being inlined into a kernel. So every such
//! function and closure is `#[inline(always)]`, and none goes through an adapter such as `map`, which may not be.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Shl, Shr, Sub};

use crate::Kernel;

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod neon;
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
mod pair;
mod portable;
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
mod wrap;
#[cfg(target_arch = "x86_64")]
mod x86;

/// No type has more lanes than this.
pub(crate) const MOST_LANES: usize = 32;

/// Adding this to a number of magnitude below 2²² rounds it, halves to even, and leaves it in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// The kernels that this processor can run, other than the portable one, the fastest first.
pub(crate) fn vector_kernels() -> impl Iterator<Item = Kernel> {
    let kernels = cfg_select! {
        target_arch = "x86_64" => [x86::avx512(), x86::avx2()],
        all(target_arch = "aarch64", target_feature = "neon") => [Some(neon::KERNEL)],
        _ => [None],
    };
    kernels.into_iter().flatten()
}

/// An `f32` in each lane.
pub(crate) trait Floats:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    type Words: Words;

    fn splat(value: f32) -> Self;
    /// Four columns of a matrix, from column `first`. Each lane has one row.
    fn columns<const N: usize>(rows: &[[f32; N]], first: usize) -> [Self; 4];

    fn sqrt(self) -> Self;
    /// `if self < other { then } else { otherwise }`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// Whether `self < other` in every lane.
    fn all_less(self, other: Self) -> bool;

    fn to_bits(self) -> Self::Words;
    fn from_bits(bits: Self::Words) -> Self;
    /// Truncates to an `i32`. The result is unspecified for what doesn't fit.
    fn to_integer(self) -> Self::Words;
    fn from_integer(integer: Self::Words) -> Self;
    /// The bits of the nearest `f16`.
    fn to_half(self) -> Self::Words;
    fn from_half(half: Self::Words) -> Self;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self::from_bits(self.to_bits().masked(!0 >> 1))
    }

    /// `self`, unless `other` is strictly less. Of two zeros, that decides which sign is stored.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        other.if_less(self, other, self)
    }

    /// `self`, unless `other` is strictly greater.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.if_less(other, other, self)
    }

    /// The result is unspecified for NaN, and so is the sign of a zero.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        self.max(low).min(high)
    }

    /// The nearest whole number, halves to even, for a magnitude below 2²². The sign of a zero is unspecified.
    #[inline(always)]
    fn nearest(self) -> Self {
        (self + Self::splat(ROUNDER)) - Self::splat(ROUNDER)
    }
}

/// A `u32` in each lane.
pub(crate) trait Words:
    Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Shl<u32, Output = Self> + Shr<u32, Output = Self>
{
    fn splat(value: u32) -> Self;
    /// Writes the lanes at the start of `output`.
    fn store(self, output: &mut [u32]);

    #[inline(always)]
    fn masked(self, mask: u32) -> Self {
        self & Self::splat(mask)
    }
}
