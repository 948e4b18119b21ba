//! Q4_K and Q5_K: a weight is `scale * code + min`, and each run's scale and minimum are found by a search.

use std::ops::RangeInclusive;

use super::{
    packing::{Output, moved, nibbles},
    run::{self, Sums, nearest_byte, wrapping_nearest},
};
use crate::{
    BlockType,
    lanes::{Floats, Words},
};

const RUN: usize = 32;
const RUNS: usize = 8;

/// Each trial spreads a run's range over `top_code + first_stretch` steps, and some tenths more.
struct Search {
    top_code: f32,
    first_stretch: f32,
    tenths: RangeInclusive<u8>,
}

const Q4_K: Search = Search { top_code: 15.0, first_stretch: -1.0, tenths: 0..=20 };
const Q5_K: Search = Search { top_code: 31.0, first_stretch: -0.5, tenths: 0..=15 };

#[inline(always)]
pub(super) fn q4_k_or_q5_k<F: Floats>(block_type: BlockType, group: &[f32], mut output: Output<'_>) -> Sums<F> {
    let has_fifth_bit = block_type == BlockType::Q5_K;
    let search = if has_fifth_bit { Q5_K } else { Q4_K };
    let (zero, no_bits, top_code) = (F::zero(), F::Words::splat(0), F::splat(search.top_code));

    let mut run = [zero; RUN];
    let (mut scales, mut depths, mut grids) =
        ([zero; RUNS], [zero; RUNS], [Grid { origin: zero, density: zero }; RUNS]);
    for index in 0..RUNS {
        run::load::<F, { RUN * RUNS }>(group, index * RUN, &mut run);
        let fit = search.best_fit(&run);
        (scales[index], depths[index], grids[index]) = (fit.scale, zero - fit.min, fit.grid);
    }
    let (scales, depths) = (SixBit::new(&scales), SixBit::new(&depths));

    // The codes are made again, for the scales and minimums as they are stored.
    let (mut sums, mut codes) = (Sums::new(), [[no_bits; RUN / 4]; RUNS]);
    for index in 0..RUNS {
        run::load::<F, { RUN * RUNS }>(group, index * RUN, &mut run);
        let (scale, depth, grid) = (scales.stored[index], depths.stored[index], grids[index]);
        sums.encode(
            &run,
            &mut codes[index],
            #[inline(always)]
            |x| {
                let code = wrapping_nearest(zero.if_less(scale, (x + depth) / scale, grid.place(x)), zero, top_code);
                (code.to_integer(), scale * code - depth)
            },
        );
    }

    let ([scales_front, scales_back], [depths_front, depths_back]) = (scales.multiples, depths.multiples);
    output.push(&[
        scales.unit | depths.unit << 16,
        scales_front | moved(scales_back, 2, 4, 6),
        depths_front | moved(depths_back, 2, 4, 6),
        nibbles(scales_back, depths_back),
    ]);
    let mut words = [no_bits; RUN / 4];
    if has_fifth_bit {
        for (bit, run) in (0..).zip(&codes) {
            for (word, &four) in words.iter_mut().zip(run) {
                *word = *word | moved(four, 1, 4, bit);
            }
        }
        output.push(&words);
    }
    for [low, high] in codes.as_chunks().0 {
        for (index, word) in words.iter_mut().enumerate() {
            *word = nibbles(low[index], high[index]);
        }
        output.push(&words);
    }
    sums
}

/// Evenly spaced points, to which a trial rounds the weights.
#[derive(Clone, Copy)]
struct Grid<F> {
    origin: F,
    /// The inverse of their spacing.
    density: F,
}

impl<F: Floats> Grid<F> {
    /// A weight's code before it is rounded.
    #[inline(always)]
    fn place(self, x: F) -> F {
        self.density * (x - self.origin)
    }
}

struct Fit<F> {
    scale: F,
    /// Never positive.
    min: F,
    /// What gave the codes that were fitted. They are kept if the scale is stored as zero.
    grid: Grid<F>,
}

impl Search {
    /// The fit with the least error, where large weights count for more.
    ///
    /// A constant run needs no case of its own: its density is infinite, so its codes and scale are 0.
    #[inline(always)]
    fn best_fit<F: Floats>(&self, run: &[F; RUN]) -> Fit<F> {
        let (zero, top_code) = (F::zero(), F::splat(self.top_code));
        let mut sum_xx = zero;
        for &x in run {
            sum_xx = sum_xx + x * x;
        }
        let root_mean_square = (sum_xx / F::splat(RUN as f32)).sqrt();

        // In the names of sums, `w` is a weight's importance, `x` its value and `c` its code.
        let (mut importance, mut sum_w, mut sum_wx) = ([zero; RUN], zero, zero);
        for (w, &x) in importance.iter_mut().zip(run) {
            *w = root_mean_square + x.abs();
            (sum_w, sum_wx) = (sum_w + *w, sum_wx + *w * x);
        }

        let (lowest, highest) = run::range(run);
        let min = lowest.min(zero);
        let grid = Grid { origin: min, density: top_code / (highest - min) };
        let mut best = Fit { scale: F::splat(1.0) / grid.density, min, grid };
        let mut codes = [zero; RUN];
        for (code, &x) in codes.iter_mut().zip(run) {
            *code = wrapping_nearest(grid.place(x), zero, top_code);
        }
        let mut least_error = weighted_error(run, &importance, &codes, best.scale, min);

        for tenths in self.tenths.clone() {
            let steps = self.first_stretch + 0.1 * f32::from(tenths) + self.top_code;
            let grid = Grid { origin: best.min, density: F::splat(steps) / (highest - best.min) };
            // In most trials the ends of the run show that no code can pass the top one, which saves two steps.
            let limit = F::splat(self.top_code + 0.5);
            let (sum_wc, sum_wcc, sum_wcx) =
                if grid.place(lowest).abs().all_less(limit) && grid.place(highest).abs().all_less(limit) {
                    weighted_sums(
                        run,
                        &importance,
                        &mut codes,
                        #[inline(always)]
                        |x| zero.max(grid.place(x)).nearest(),
                    )
                } else {
                    weighted_sums(
                        run,
                        &importance,
                        &mut codes,
                        #[inline(always)]
                        |x| wrapping_nearest(grid.place(x), zero, top_code),
                    )
                };

            // Least squares, and again through zero if the minimum comes out positive.
            let determinant = sum_w * sum_wcc - sum_wc * sum_wc;
            let scale = (sum_w * sum_wcx - sum_wx * sum_wc) / determinant;
            let min = (sum_wcc * sum_wx - sum_wc * sum_wcx) / determinant;
            let (scale, min) = (zero.if_less(min, sum_wcx / sum_wcc, scale), min.min(zero));

            let error = weighted_error(run, &importance, &codes, scale, min);
            let error = zero.if_less(determinant, error, least_error);
            best.scale = error.if_less(least_error, scale, best.scale);
            best.min = error.if_less(least_error, min, best.min);
            best.grid.origin = error.if_less(least_error, grid.origin, best.grid.origin);
            best.grid.density = error.if_less(least_error, grid.density, best.grid.density);
            least_error = least_error.min(error);
        }
        best
    }
}

/// Fills `codes`, and returns the sums of `w * c`, `w * c * c` and `w * c * x`.
#[inline(always)]
fn weighted_sums<F: Floats>(
    run: &[F; RUN],
    importance: &[F; RUN],
    codes: &mut [F; RUN],
    code: impl Fn(F) -> F,
) -> (F, F, F) {
    let (mut sum_wc, mut sum_wcc, mut sum_wcx) = (F::zero(), F::zero(), F::zero());
    for index in 0..RUN {
        let (x, w) = (run[index], importance[index]);
        let c = code(x);
        codes[index] = c;
        (sum_wc, sum_wcc, sum_wcx) = (sum_wc + w * c, sum_wcc + w * c * c, sum_wcx + w * c * x);
    }
    (sum_wc, sum_wcc, sum_wcx)
}

#[inline(always)]
fn weighted_error<F: Floats>(run: &[F; RUN], importance: &[F; RUN], codes: &[F; RUN], scale: F, min: F) -> F {
    let mut sum = F::zero();
    for index in 0..RUN {
        let error = scale * codes[index] + min - run[index];
        sum = sum + importance[index] * (error * error);
    }
    sum
}

/// A number for each run, as 6-bit multiples of one `f16`: the scales, or the minimums' depths below zero.
struct SixBit<F: Floats> {
    unit: F::Words,
    /// A byte each.
    multiples: [F::Words; RUNS / 4],
    /// What they decode to.
    stored: [F; RUNS],
}

impl<F: Floats> SixBit<F> {
    #[inline(always)]
    fn new(numbers: &[F; RUNS]) -> Self {
        let (zero, most) = (F::zero(), F::splat(63.0));
        let mut largest = zero;
        for &number in numbers {
            largest = largest.max(number);
        }
        let (unit, inverse) = ((largest / most).to_half(), zero.if_less(largest, most / largest, zero));
        let (mut multiples, mut stored) = ([F::Words::splat(0); RUNS / 4], [zero; RUNS]);
        for index in 0..RUNS {
            let multiple = nearest_byte(inverse * numbers[index]).min(most);
            multiples[index / 4] = multiples[index / 4] | multiple.to_integer() << (index as u32 % 4 * 8);
            stored[index] = F::from_half(unit) * multiple;
        }
        Self { unit, multiples, stored }
    }
}
