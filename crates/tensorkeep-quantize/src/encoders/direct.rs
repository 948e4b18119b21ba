//! The types whose block is one run of 32 weights, and whose scale follows from their range without a search.

use super::{
    packing::{Output, moved, nibbles},
    run::{self, Sums},
};
use crate::{
    BlockType,
    lanes::{Floats, Words},
};

const RUN: usize = 32;

#[inline(always)]
pub(super) fn q8_0<F: Floats>(group: &[f32], mut output: Output<'_>) -> Sums<F> {
    let run = load::<F>(group);
    let mut magnitude = F::zero();
    for x in &run {
        magnitude = magnitude.max(x.abs());
    }
    // With one half itself, the sum would round up for the float just below it.
    let scale = Scale::new(magnitude / F::splat(127.0), 0.5f32.next_down());

    let (mut sums, mut codes) = (Sums::new(), [F::Words::splat(0); RUN / 4]);
    sums.encode(
        &run,
        &mut codes,
        #[inline(always)]
        |x| {
            let away_from_zero = F::from_bits(scale.bias.to_bits() | x.to_bits().masked(1 << 31));
            let code = (x * scale.inverse + away_from_zero).to_integer();
            (code.masked(0xff), F::from_integer(code) * scale.stored)
        },
    );
    output.push_half(scale.half);
    output.push(&codes);
    sums
}

/// The weight of largest magnitude gets code 0, and zero gets the middle one.
#[inline(always)]
pub(super) fn q4_0_or_q5_0<F: Floats>(block_type: BlockType, group: &[f32], mut output: Output<'_>) -> Sums<F> {
    let has_fifth_bit = block_type == BlockType::Q5_0;
    let middle = if has_fifth_bit { 16.0 } else { 8.0 };
    let run = load::<F>(group);
    let scale = Scale::new(run::peak(&run) / F::splat(-middle), middle + 0.5);

    let (mut sums, mut codes) = (Sums::new(), [F::Words::splat(0); RUN / 4]);
    sums.encode(
        &run,
        &mut codes,
        #[inline(always)]
        |x| {
            let code = (x * scale.inverse + scale.bias).min(F::splat(2.0 * middle - 1.0)).to_integer();
            (code, (F::from_integer(code) - F::splat(middle)) * scale.stored)
        },
    );
    output.push_half(scale.half);
    if has_fifth_bit {
        output.push(&[fifth_bits(&codes)]);
    }
    output.push(&low_bits(&codes));
    sums
}

#[inline(always)]
pub(super) fn q5_1<F: Floats>(group: &[f32], mut output: Output<'_>) -> Sums<F> {
    let run = load::<F>(group);
    let (lowest, highest) = run::range(&run);
    let scale = Scale::new((highest - lowest) / F::splat(31.0), 0.5);
    let min = lowest.to_half();
    let stored_min = F::from_half(min);

    let (mut sums, mut codes) = (Sums::new(), [F::Words::splat(0); RUN / 4]);
    sums.encode(
        &run,
        &mut codes,
        #[inline(always)]
        |x| {
            let code = ((x - lowest) * scale.inverse + scale.bias).to_integer();
            (code, F::from_integer(code) * scale.stored + stored_min)
        },
    );
    output.push(&[scale.half | min << 16, fifth_bits(&codes)]);
    output.push(&low_bits(&codes));
    sums
}

/// A weight's code is its product with `inverse`, plus `bias`, truncated.
struct Scale<F: Floats> {
    inverse: F,
    bias: F,
    half: F::Words,
    /// What a reader will multiply the codes by.
    stored: F,
}

impl<F: Floats> Scale<F> {
    #[inline(always)]
    fn new(scale: F, bias: f32) -> Self {
        let (zero, infinity, half) = (F::zero(), F::splat(f32::INFINITY), scale.to_half());
        let inverse = zero.if_less(scale.abs(), F::splat(1.0) / scale, zero);
        // C doesn't define the codes where the inverse overflows. ggml on x86 gives 0, and any would decode alike.
        let bias = inverse.abs().if_less(infinity, F::splat(bias), zero);
        let inverse = inverse.abs().if_less(infinity, inverse, zero);
        Self { inverse, bias, half, stored: F::from_half(half) }
    }
}

#[inline(always)]
fn load<F: Floats>(group: &[f32]) -> [F; RUN] {
    let mut run = [F::zero(); RUN];
    run::load::<F, RUN>(group, 0, &mut run);
    run
}

/// Each byte has a code from the first half of the run, under one from the second.
#[inline(always)]
fn low_bits<W: Words>(codes: &[W; 8]) -> [W; 4] {
    [nibbles(codes[0], codes[4]), nibbles(codes[1], codes[5]), nibbles(codes[2], codes[6]), nibbles(codes[3], codes[7])]
}

/// A bit for each code, in order.
#[inline(always)]
fn fifth_bits<W: Words>(codes: &[W; 8]) -> W {
    let mut bits = W::splat(0);
    for (index, &four) in (0..).zip(codes) {
        let apart = moved(four, 1, 4, 0);
        let in_twos = apart | apart >> 7;
        bits = bits | (in_twos | in_twos >> 14).masked(0xf) << (4 * index);
    }
    bits
}
