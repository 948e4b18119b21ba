//! How far apart the values of two tensors are.

use std::ops::Range;

use tensorkeep_core::tensor::kernels::vectorized;

use crate::numbers::{Numbers, Real, TILE, greater, in_pieces, sum_of, tiles};

/// Fewer than for one running sum, since all of [`Lanes`] must stay in registers.
const LANES: usize = 8;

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
    /// The norm of `second - first` over that of `first`, of the finite values. It is infinite if `first` is all zeros.
    pub relative_change: f64,
    /// The norm of `second` over that of `first`, likewise.
    pub norm_ratio: f64,
    /// How many values are not within the tolerance. The parts of a complex number count separately.
    pub outside: u64,
    /// How many of those are NaN in the first tensor alone.
    pub first_nans: u64,
    /// How many of those are NaN in the second tensor alone.
    pub second_nans: u64,
}

/// A [`Distance`] in the making.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    /// All but the figures that come from the sums.
    distance: Distance,
    dot: f64,
    first_squares: f64,
    second_squares: f64,
    /// Summed by itself, since the other three would give a small change with all of their rounding.
    change_squares: f64,
    /// The first's bits less the second's, summed. It is zero if both hold the same values in any order.
    imbalance: u64,
}

impl Sums {
    pub(crate) fn of(first: Numbers<'_>, second: Numbers<'_>, tolerance: Tolerance) -> Self {
        let of_piece = if first.fit_f32() && second.fit_f32() { Self::of_piece::<f32> } else { Self::of_piece::<f64> };
        in_pieces(0..first.len(), &|piece| of_piece([first, second], piece, tolerance), Self::merge)
    }

    /// The same for numbers against themselves, with less work.
    pub(crate) fn of_equal(numbers: Numbers<'_>) -> Self {
        let of_piece = if numbers.fit_f32() { finite_squares::<f32> } else { finite_squares::<f64> };
        let squares = in_pieces(0..numbers.len(), &|piece| of_piece(numbers, piece), |sum, more| *sum += more);
        Self { dot: squares, first_squares: squares, second_squares: squares, ..Self::default() }
    }

    fn of_piece<T: Real>([first, second]: [Numbers<'_>; 2], piece: Range<usize>, tolerance: Tolerance) -> Self {
        let (mut sums, mut firsts, mut seconds) = (Self::default(), [T::zeroed(); TILE], [T::zeroed(); TILE]);
        for tile in tiles(piece) {
            let (firsts, seconds) = (first.tile(tile.clone(), &mut firsts), second.tile(tile, &mut seconds));
            let added = Self::of_finite(firsts, seconds, tolerance, sums.distance.max_relative);
            if added.first_squares.is_finite() && added.second_squares.is_finite() {
                sums.merge(added);
            } else {
                sums.merge(Self { imbalance: added.imbalance, ..Self::of_any(firsts, seconds, tolerance) });
            }
        }
        sums
    }

    /// Sets aside the pairs that are not finite, by making zeros of them.
    fn of_any<T: Real>(firsts: &[T], seconds: &[T], tolerance: Tolerance) -> Self {
        let [mut firsts, mut seconds] =
            [firsts, seconds].map(|values| values.iter().map(|&value| value.into()).collect::<Vec<f64>>());
        let mut distance = Distance::default();
        for (a, b) in firsts.iter_mut().zip(&mut seconds).filter(|(a, b)| !a.is_finite() || !b.is_finite()) {
            if a != b && !(a.is_nan() && b.is_nan()) {
                distance.max_absolute = f64::INFINITY;
                distance.max_relative = f64::INFINITY;
                distance.outside += u64::from(f64::INFINITY > tolerance.absolute + tolerance.relative);
                distance.first_nans += u64::from(a.is_nan());
                distance.second_nans += u64::from(b.is_nan());
            }
            (*a, *b) = (0.0, 0.0);
        }
        let mut finite = Self::of_finite(&firsts, &seconds, tolerance, 0.0);
        finite.merge(Self { distance, ..Self::default() });
        finite
    }

    /// Dividing is slow, so it finds the largest relative error only if one passes the `record` of earlier tiles.
    fn of_finite<T: Real>(firsts: &[T], seconds: &[T], tolerance: Tolerance, record: f64) -> Self {
        vectorized(
            #[inline(always)]
            move || {
                let mut lanes = Lanes::default();
                in_rows(firsts, seconds, |lane, a, b| lanes.add(lane, a, b));
                let mut sums = lanes.total();

                let (mut outside, mut records, mut imbalance) = (0, 0, 0u64);
                for (&a, &b) in firsts.iter().zip(seconds) {
                    let (a, b): (f64, f64) = (a.into(), b.into());
                    outside += u64::from((a - b).abs() > tolerance.absolute + tolerance.relative * b.abs());
                    records += u64::from((a - b).abs() > record * b.abs());
                    imbalance = imbalance.wrapping_add(a.to_bits().wrapping_sub(b.to_bits()));
                }
                (sums.distance.outside, sums.imbalance) = (outside, imbalance);

                if records > 0 {
                    let mut largest = [0.0; LANES];
                    in_rows(firsts, seconds, |lane, a, b| {
                        largest[lane] = greater(largest[lane], (a - b).abs() / b.abs())
                    });
                    sums.distance.max_relative = largest.into_iter().fold(0.0, greater);
                }
                sums
            },
        )
    }

    pub(crate) fn merge(&mut self, other: Self) {
        let (ours, theirs) = (&mut self.distance, other.distance);
        ours.max_absolute = greater(ours.max_absolute, theirs.max_absolute);
        ours.max_relative = greater(ours.max_relative, theirs.max_relative);
        ours.outside += theirs.outside;
        ours.first_nans += theirs.first_nans;
        ours.second_nans += theirs.second_nans;
        self.dot += other.dot;
        self.first_squares += other.first_squares;
        self.second_squares += other.second_squares;
        self.change_squares += other.change_squares;
        self.imbalance = self.imbalance.wrapping_add(other.imbalance);
    }

    /// What they come to.
    pub fn distance(&self) -> Distance {
        let [first, second, change] = [self.first_squares, self.second_squares, self.change_squares].map(f64::sqrt);
        let (relative_change, norm_ratio) = if change == 0.0 { (0.0, 1.0) } else { (change / first, second / first) };
        Distance { cosine: self.dot / (first * second), relative_change, norm_ratio, ..self.distance }
    }

    /// Whether one side could be the other's values in another order.
    pub fn may_be_rearranged(&self) -> bool {
        self.imbalance == 0
    }
}

#[derive(Default)]
struct Lanes {
    dot: [f64; LANES],
    first_squares: [f64; LANES],
    second_squares: [f64; LANES],
    change_squares: [f64; LANES],
    max_absolute: [f64; LANES],
}

impl Lanes {
    #[inline(always)]
    fn add(&mut self, lane: usize, a: f64, b: f64) {
        self.dot[lane] += a * b;
        self.first_squares[lane] += a * a;
        self.second_squares[lane] += b * b;
        self.change_squares[lane] += (a - b) * (a - b);
        self.max_absolute[lane] = greater(self.max_absolute[lane], (a - b).abs());
    }

    /// Inlined, it leads the compiler to fill a vector from several results, and not from one's lanes.
    #[inline(never)]
    fn total(&self) -> Sums {
        let max_absolute = self.max_absolute.into_iter().fold(0.0, greater);
        Sums {
            distance: Distance { max_absolute, ..Distance::default() },
            dot: self.dot.iter().sum(),
            first_squares: self.first_squares.iter().sum(),
            second_squares: self.second_squares.iter().sum(),
            change_squares: self.change_squares.iter().sum(),
            imbalance: 0,
        }
    }
}

/// Gives the pairs to lanes in turn.
#[inline(always)]
fn in_rows<T: Real>(firsts: &[T], seconds: &[T], mut add: impl FnMut(usize, f64, f64)) {
    let ((first_rows, first_rest), (second_rows, second_rest)) = (firsts.as_chunks(), seconds.as_chunks());
    for (firsts, seconds) in first_rows.iter().zip(second_rows) {
        add_row(firsts, seconds, &mut add);
    }
    add_row(&padded(first_rest), &padded(second_rest), &mut add);
}

#[inline(always)]
fn add_row<T: Real>(firsts: &[T; LANES], seconds: &[T; LANES], add: &mut impl FnMut(usize, f64, f64)) {
    for lane in 0..LANES {
        add(lane, firsts[lane].into(), seconds[lane].into());
    }
}

/// A pair of zeros changes no result.
fn padded<T: Real>(rest: &[T]) -> [T; LANES] {
    let mut row = [T::zeroed(); LANES];
    row[..rest.len()].copy_from_slice(rest);
    row
}

fn finite_squares<T: Real>(numbers: Numbers<'_>, piece: Range<usize>) -> f64 {
    let square = |value: f64| if value.abs() < f64::INFINITY { value * value } else { 0.0 };
    let mut buffer = [T::zeroed(); TILE];
    let of_tile = |tile| {
        let values = numbers.tile(tile, &mut buffer);
        vectorized(
            #[inline(always)]
            || sum_of(values, square),
        )
    };
    tiles(piece).map(of_tile).sum()
}
