//! What all types do with a run of weights that share a scale: load it, find its range, and round it to codes.

use crate::{
    lanes::{Floats, MOST_LANES, ROUNDER, Words},
    meter::Squares,
};

/// Fills `run` with each block's weights from number `first`. A block has `BLOCK` weights.
#[inline(always)]
pub(super) fn load<F: Floats, const BLOCK: usize>(group: &[f32], first: usize, run: &mut [F]) {
    let blocks = &group.as_chunks::<BLOCK>().0[..F::LANES];
    for (index, columns) in run.as_chunks_mut().0.iter_mut().enumerate() {
        *columns = F::columns(blocks, first + 4 * index);
    }
}

/// The lowest weight and the highest.
#[inline(always)]
pub(super) fn range<F: Floats>(run: &[F]) -> (F, F) {
    let (mut lowest, mut highest) = (run[0], run[0]);
    for &x in run {
        (lowest, highest) = (lowest.min(x), highest.max(x));
    }
    (lowest, highest)
}

/// The first number of the largest magnitude, with its sign.
#[inline(always)]
pub(super) fn peak<F: Floats>(numbers: &[F]) -> F {
    let (mut peak, mut magnitude) = (F::zero(), F::zero());
    for &x in numbers {
        peak = magnitude.if_less(x.abs(), x, peak);
        magnitude = magnitude.max(x.abs());
    }
    peak
}

/// The nearest whole number from `low` to `high`. As in ggml, a value beyond 2²² first wraps round, and NaN gives 0.
///
/// That happens in runs that are nearly constant, or nearly zero.
#[inline(always)]
pub(super) fn wrapping_nearest<F: Floats>(value: F, low: F, high: F) -> F {
    const FRACTION: u32 = 0x007f_ffff;
    let rounder = F::splat(ROUNDER);
    let wrapped = (value + rounder).to_bits().masked(FRACTION) | F::Words::splat(ROUNDER.to_bits() & !FRACTION);
    F::from_bits(wrapped).clamp(low + rounder, high + rounder) - rounder
}

/// The low byte of what [`wrapping_nearest`] gives without limits.
#[inline(always)]
pub(super) fn nearest_byte<F: Floats>(value: F) -> F {
    F::from_integer((value + F::splat(ROUNDER)).to_bits().masked(0xff))
}

/// The [`Squares`] of each lane.
pub(super) struct Sums<F> {
    weights: F,
    errors: F,
}

impl<F: Floats> Sums<F> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { weights: F::zero(), errors: F::zero() }
    }

    /// Fills `codes` with a byte for each weight. `encode` gives that byte, and the value that it decodes to.
    #[inline(always)]
    pub(super) fn encode(&mut self, run: &[F], codes: &mut [F::Words], encode: impl Fn(F) -> (F::Words, F)) {
        for (weights, word) in run.as_chunks::<4>().0.iter().zip(codes) {
            *word = F::Words::splat(0);
            for (&x, shift) in weights.iter().zip([0, 8, 16, 24]) {
                let (code, decoded) = encode(x);
                *word = *word | code << shift;
                self.weights = self.weights + x * x;
                self.errors = self.errors + (decoded - x) * (decoded - x);
            }
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, more: Self) {
        (self.weights, self.errors) = (self.weights + more.weights, self.errors + more.errors);
    }

    #[inline(always)]
    pub(super) fn total(self) -> Squares {
        Squares { weights: add_lanes(self.weights), errors: add_lanes(self.errors) }
    }
}

#[inline(always)]
fn add_lanes<F: Floats>(floats: F) -> f64 {
    let mut lanes = [0; MOST_LANES];
    floats.to_bits().store(&mut lanes);
    lanes[..F::LANES].iter().map(|&bits| f64::from(f32::from_bits(bits))).sum()
}
