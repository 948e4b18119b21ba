//! Q6_K: a weight is `scale * code`, with a code from -32 to 31, and each run's scale is found by a search.

use super::{
    packing::{Output, moved, nibbles},
    run::{self, Sums, wrapping_nearest},
};
use crate::lanes::{Floats, Words};

const RUN: usize = 16;
const RUNS: usize = 16;
const LOWEST_CODE: f32 = -32.0;
const HIGHEST_CODE: f32 = 31.0;
/// A run whose weights are all smaller than this is stored as zero bits, and so is a block whose scales are.
const NEGLIGIBLE: f32 = 1e-15;

#[inline(always)]
pub(super) fn q6_k<F: Floats>(group: &[f32], mut output: Output<'_>) -> Sums<F> {
    let (zero, no_bits) = (F::zero(), F::Words::splat(0));
    let (lowest_code, negligible) = (F::splat(LOWEST_CODE), F::splat(NEGLIGIBLE));

    let mut run = [zero; RUN];
    let (mut scales, mut densities, mut magnitudes) = ([zero; RUNS], [zero; RUNS], [zero; RUNS]);
    for index in 0..RUNS {
        run::load::<F, { RUN * RUNS }>(group, index * RUN, &mut run);
        let peak = run::peak(&run);
        let fit = best_fit(&run, peak);
        scales[index] = peak.abs().if_less(negligible, zero, fit.scale);
        (densities[index], magnitudes[index]) = (fit.density, peak.abs());
    }

    // Scales are stored as signed bytes, which are multiples of one `f16`.
    let peak_scale = run::peak(&scales);
    let inverse = F::splat(-128.0) / peak_scale;
    let unit = peak_scale.abs().if_less(negligible, zero, F::splat(1.0) / inverse).to_half();
    let inverse = peak_scale.abs().if_less(negligible, zero, inverse);

    // The codes are made again, for the scales as they are stored.
    let (mut sums, mut multiples, mut codes) = (Sums::new(), [no_bits; RUNS / 4], [no_bits; RUN * RUNS / 4]);
    for index in 0..RUNS {
        let multiple = (inverse * scales[index]).nearest().min(F::splat(127.0));
        multiples[index / 4] = multiples[index / 4] | multiple.to_integer().masked(0xff) << (index as u32 % 4 * 8);
        let (scale, density) = (F::from_half(unit) * multiple, densities[index]);
        let size = magnitudes[index].min(peak_scale.abs());
        let highest_code = size.if_less(negligible, lowest_code, F::splat(HIGHEST_CODE));

        run::load::<F, { RUN * RUNS }>(group, index * RUN, &mut run);
        sums.encode(
            &run,
            &mut codes[index * RUN / 4..][..RUN / 4],
            #[inline(always)]
            |x| {
                let code =
                    wrapping_nearest(zero.if_less(scale.abs(), x / scale, density * x), lowest_code, highest_code);
                ((code - lowest_code).to_integer(), scale * code)
            },
        );
    }

    // Each half of the block is packed on its own, with codes from its four quarters sharing bytes.
    let (mut low_bits, mut high_bits) = ([[no_bits; 8]; 4], [[no_bits; 8]; 2]);
    for (half, [a, b, c, d]) in codes.as_chunks::<8>().0.as_chunks().0.iter().enumerate() {
        for index in 0..8 {
            let (a, b, c, d) = (a[index], b[index], c[index], d[index]);
            (low_bits[2 * half][index], low_bits[2 * half + 1][index]) = (nibbles(a, c), nibbles(b, d));
            high_bits[half][index] = moved(a, 2, 4, 0) | moved(b, 2, 4, 2) | moved(c, 2, 4, 4) | moved(d, 2, 4, 6);
        }
    }
    for words in low_bits.iter().chain(&high_bits) {
        output.push(words);
    }
    output.push(&multiples);
    output.push_half(unit);
    sums
}

struct Fit<F> {
    scale: F,
    /// What the weights were multiplied by to give the codes. Those are kept if the scale is stored as zero.
    density: F,
}

/// The fit with the least error, where each weight counts by its square.
///
/// Each trial puts `peak` at the lowest code, or some tenths to either side of it.
#[inline(always)]
fn best_fit<F: Floats>(run: &[F; RUN], peak: F) -> Fit<F> {
    let (zero, lowest_code, highest_code) = (F::zero(), F::splat(LOWEST_CODE), F::splat(HIGHEST_CODE));
    // In the names of products and sums, `w` is a weight's importance, `x` its value and `c` its code.
    let (mut w, mut wx) = ([zero; RUN], [zero; RUN]);
    for (index, &x) in run.iter().enumerate() {
        (w[index], wx[index]) = (x * x, x * x * x);
    }

    // A fit's error is least where its merit, `sum_wxc² / sum_wcc`, is greatest.
    let (mut best, mut best_merit) = (Fit { scale: zero, density: zero }, zero);
    for tenths in [0, -9, -8, -7, -6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6, 7, 8, 9i8] {
        let density = F::splat(LOWEST_CODE - 0.1 * f32::from(tenths)) / peak;
        // Only the last trials stretch the peak far enough to round past the lowest code.
        let (sum_wxc, sum_wcc) = if tenths < 5 {
            weighted_sums(
                run,
                &w,
                &wx,
                #[inline(always)]
                |x| (density * x).min(highest_code).nearest(),
            )
        } else {
            weighted_sums(
                run,
                &w,
                &wx,
                #[inline(always)]
                |x| (density * x).clamp(lowest_code, highest_code).nearest(),
            )
        };
        let scale = sum_wxc / sum_wcc;
        if tenths == 0 {
            (best, best_merit) = (Fit { scale, density }, scale * sum_wxc);
            continue;
        }
        let (to_beat, score) = (best_merit * sum_wcc, sum_wxc * sum_wxc);
        best.scale = to_beat.if_less(score, scale, best.scale);
        best.density = to_beat.if_less(score, density, best.density);
        best_merit = to_beat.if_less(score, scale * sum_wxc, best_merit);
    }
    best
}

/// The sums of `w * x * c` and `w * c * c`.
#[inline(always)]
fn weighted_sums<F: Floats>(run: &[F; RUN], w: &[F; RUN], wx: &[F; RUN], code: impl Fn(F) -> F) -> (F, F) {
    let (mut sum_wxc, mut sum_wcc) = (F::zero(), F::zero());
    for index in 0..RUN {
        let c = code(run[index]);
        (sum_wxc, sum_wcc) = (sum_wxc + wx[index] * c, sum_wcc + w[index] * c * c);
    }
    (sum_wxc, sum_wcc)
}
