//! How far apart the values of two tensors are.

use core::ops::Range;

use crate::{
    check::numbers::{Numbers, TILE, greater, in_lanes, in_pieces, tiles},
    tensor::kernels::vectorized,
};

const LANES: usize = 4;

/// How far apart two values may be: by `absolute + relative * |second|`, as in `numpy.isclose`. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    absolute: f64,
    relative: f64,
}

impl Tolerance {
    /// A tolerance of `absolute + relative * |second|`.
    pub fn new(absolute: f64, relative: f64) -> Self {
        Self { absolute, relative }
    }
}

/// How far apart two tensors' values are. NaN equals NaN, and is infinitely far from anything else.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Distance {
    /// The largest `|first - second|`.
    pub max_absolute: f64,
    /// The largest `|first - second| / |second|`.
    pub max_relative: f64,
    /// The cosine similarity of the finite values; NaN if either side is all zeros.
    pub cosine: f64,
    /// How many values are not within the tolerance. The parts of a complex number count separately.
    pub outside: u64,
    /// How many of those are NaN in the first tensor alone.
    pub first_nans: u64,
    /// How many of those are NaN in the second tensor alone.
    pub second_nans: u64,
}

/// A [`Distance`] in the making.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    /// All but its cosine.
    distance: Distance,
    dot: f64,
    first_squares: f64,
    second_squares: f64,
    /// The first's bits less the second's, summed. It is zero if both hold the same values in any order.
    imbalance: u64,
}

impl Sums {
    pub(super) fn of(first: Numbers<'_>, second: Numbers<'_>, tolerance: Tolerance) -> Self {
        let of_piece = |piece: Range<usize>| {
            let (mut sums, mut firsts, mut seconds) = (Self::default(), [0.0; TILE], [0.0; TILE]);
            for tile in tiles(piece) {
                let (firsts, seconds) = (first.widen(tile.clone(), &mut firsts), second.widen(tile, &mut seconds));
                sums.merge(Self::of_tile(firsts, seconds, tolerance));
            }
            sums
        };
        in_pieces(0..first.len(), &of_piece, Self::merge)
    }

    /// The same for numbers against themselves, with less work.
    pub(super) fn of_equal(numbers: Numbers<'_>) -> Self {
        let of_piece = |piece: Range<usize>| {
            let mut buffer = [0.0; TILE];
            tiles(piece).map(|tile| finite_squares(numbers.widen(tile, &mut buffer))).sum()
        };
        let squares: f64 = in_pieces(0..numbers.len(), &of_piece, |sum, more| *sum += more);
        Self { dot: squares, first_squares: squares, second_squares: squares, ..Self::default() }
    }

    /// Sets aside the pairs that are not finite, if there are any, by making zeros of them.
    fn of_tile(firsts: &mut [f64], seconds: &mut [f64], tolerance: Tolerance) -> Self {
        let sums = Self::of_finite(firsts, seconds, tolerance);
        if sums.first_squares.is_finite() && sums.second_squares.is_finite() {
            return sums;
        }
        let mut distance = Distance::default();
        for (a, b) in firsts.iter_mut().zip(&mut *seconds).filter(|(a, b)| !a.is_finite() || !b.is_finite()) {
            if a != b && !(a.is_nan() && b.is_nan()) {
                distance.max_absolute = f64::INFINITY;
                distance.max_relative = f64::INFINITY;
                distance.outside += u64::from(f64::INFINITY > tolerance.absolute + tolerance.relative);
                distance.first_nans += u64::from(a.is_nan());
                distance.second_nans += u64::from(b.is_nan());
            }
            (*a, *b) = (0.0, 0.0);
        }
        let mut finite = Self::of_finite(firsts, seconds, tolerance);
        finite.merge(Self { distance, ..Self::default() });
        Self { imbalance: sums.imbalance, ..finite }
    }

    fn of_finite(firsts: &[f64], seconds: &[f64], tolerance: Tolerance) -> Self {
        vectorized(
            #[inline(always)]
            move || {
                let mut lanes = Lanes::default();
                let ((first_rows, first_rest), (second_rows, second_rest)) = (firsts.as_chunks(), seconds.as_chunks());
                for (firsts, seconds) in first_rows.iter().zip(second_rows) {
                    lanes.add(firsts, seconds);
                }
                lanes.add(&padded(first_rest), &padded(second_rest));

                let mut sums = lanes.total();
                for (&a, &b) in firsts.iter().zip(seconds) {
                    let is_outside = (a - b).abs() > tolerance.absolute + tolerance.relative * b.abs();
                    sums.distance.outside += u64::from(is_outside);
                    sums.imbalance = sums.imbalance.wrapping_add(a.to_bits().wrapping_sub(b.to_bits()));
                }
                sums
            },
        )
    }

    pub(super) fn merge(&mut self, other: Self) {
        let (ours, theirs) = (&mut self.distance, other.distance);
        ours.max_absolute = greater(ours.max_absolute, theirs.max_absolute);
        ours.max_relative = greater(ours.max_relative, theirs.max_relative);
        ours.outside += theirs.outside;
        ours.first_nans += theirs.first_nans;
        ours.second_nans += theirs.second_nans;
        self.dot += other.dot;
        self.first_squares += other.first_squares;
        self.second_squares += other.second_squares;
        self.imbalance = self.imbalance.wrapping_add(other.imbalance);
    }

    pub(super) fn distance(&self) -> Distance {
        Distance { cosine: self.dot / (self.first_squares.sqrt() * self.second_squares.sqrt()), ..self.distance }
    }

    /// Whether one side could be the other's values in another order.
    pub(super) fn may_be_rearranged(&self) -> bool {
        self.imbalance == 0
    }
}

#[derive(Default)]
struct Lanes {
    dot: [f64; LANES],
    first_squares: [f64; LANES],
    second_squares: [f64; LANES],
    max_absolute: [f64; LANES],
    max_relative: [f64; LANES],
}

impl Lanes {
    #[inline(always)]
    fn add(&mut self, firsts: &[f64; LANES], seconds: &[f64; LANES]) {
        for (lane, (&a, &b)) in firsts.iter().zip(seconds).enumerate() {
            self.dot[lane] += a * b;
            self.first_squares[lane] += a * a;
            self.second_squares[lane] += b * b;
            let error = (a - b).abs();
            self.max_absolute[lane] = greater(self.max_absolute[lane], error);
            self.max_relative[lane] = greater(self.max_relative[lane], error / b.abs());
        }
    }

    /// Inlined, it leads the compiler to fill a vector from several results, and not from one's lanes.
    #[inline(never)]
    fn total(&self) -> Sums {
        let max_absolute = self.max_absolute.into_iter().fold(0.0, greater);
        let max_relative = self.max_relative.into_iter().fold(0.0, greater);
        Sums {
            distance: Distance { max_absolute, max_relative, ..Distance::default() },
            dot: self.dot.iter().sum(),
            first_squares: self.first_squares.iter().sum(),
            second_squares: self.second_squares.iter().sum(),
            imbalance: 0,
        }
    }
}

fn finite_squares(values: &[f64]) -> f64 {
    let square = |value: f64| if value.abs() < f64::INFINITY { value * value } else { 0.0 };
    vectorized(
        #[inline(always)]
        || {
            let mut squares = [0.0; 16];
            in_lanes::<16>(values, |lane, value| squares[lane] += square(value));
            squares.iter().sum()
        },
    )
}

/// A pair of zeros changes no result.
fn padded(rest: &[f64]) -> [f64; LANES] {
    let mut row = [0.0; LANES];
    row[..rest.len()].copy_from_slice(rest);
    row
}
