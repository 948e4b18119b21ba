//! The two sweeps over a chunk's finite values.

use std::ops::Range;

use tensorkeep_core::tensor::kernels::vectorized;

use super::grid::Grid;
use crate::numbers::{LANES, Numbers, Real, TILE, greater, in_lanes, in_pieces, lesser, merge_lanes, sum_of, tiles};

/// What the first sweep finds.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) min: f64,
    pub(super) max: f64,
    sum: f64,
    pub(super) finite: u64,
    pub(super) zeros: u64,
    pub(super) nans: u64,
    pub(super) infinities: u64,
}

impl Default for Extent {
    fn default() -> Self {
        Self { min: f64::INFINITY, max: f64::NEG_INFINITY, sum: 0.0, finite: 0, zeros: 0, nans: 0, infinities: 0 }
    }
}

impl Extent {
    pub(super) fn of(numbers: Numbers<'_>) -> Self {
        let of_piece = if numbers.fit_f32() { Self::of_piece::<f32> } else { Self::of_piece::<f64> };
        in_pieces(0..numbers.len(), &|piece| of_piece(numbers, piece), Self::merge)
    }

    fn of_piece<T: Real>(numbers: Numbers<'_>, piece: Range<usize>) -> Self {
        let (mut extent, mut buffer) = (Self::default(), [T::zeroed(); TILE]);
        for tile in tiles(piece) {
            extent.merge(Self::of_tile(numbers.tile(tile, &mut buffer)));
        }
        extent
    }

    fn of_tile<T: Real>(values: &[T]) -> Self {
        let extent = Self::of_finite(values);
        if extent.sum.is_finite() {
            return extent;
        }
        let count =
            |is_counted: fn(f64) -> bool| values.iter().filter(|&&value| is_counted(value.into())).count() as u64;
        Self { nans: count(f64::is_nan), infinities: count(f64::is_infinite), ..Self::of_finite(&finite(values)) }
    }

    fn of_finite<T: Real>(values: &[T]) -> Self {
        vectorized(
            #[inline(always)]
            || Self {
                min: reduce(values, T::from(f32::INFINITY), lesser).into(),
                max: reduce(values, T::from(f32::NEG_INFINITY), greater).into(),
                sum: sum_of(values, |value| value),
                finite: values.len() as u64,
                zeros: values.iter().map(|&value| u32::from(value == T::zeroed())).sum::<u32>().into(),
                ..Self::default()
            },
        )
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.min = lesser(self.min, other.min);
        self.max = greater(self.max, other.max);
        self.sum += other.sum;
        self.finite += other.finite;
        self.zeros += other.zeros;
        self.nans += other.nans;
        self.infinities += other.infinities;
    }

    pub(super) fn mean(&self) -> f64 {
        self.sum / self.finite as f64
    }
}

/// What the second sweep finds.
pub(super) struct Spread {
    /// The sum of the squared distances from the mean.
    pub(super) squares: f64,
    /// For each cell of the grid.
    pub(super) counts: Vec<u32>,
}

impl Spread {
    pub(super) fn of(numbers: Numbers<'_>, mean: f64, grid: &Grid) -> Self {
        let of_piece = if numbers.fit_f32() { Self::of_piece::<f32> } else { Self::of_piece::<f64> };
        in_pieces(0..numbers.len(), &|piece| of_piece(numbers, piece, mean, *grid), Self::merge)
    }

    fn of_piece<T: Real>(numbers: Numbers<'_>, piece: Range<usize>, mean: f64, grid: Grid) -> Self {
        let mut spread = Self { squares: 0.0, counts: vec![0; grid.cells] };
        let (mut buffer, mut cells) = ([T::zeroed(); TILE], [0; TILE]);
        for tile in tiles(piece) {
            let values = numbers.tile(tile, &mut buffer);
            let (mut count, mut squares) = (values.len(), place(values, mean, grid, &mut cells));
            if !squares.is_finite() {
                let values = finite(values);
                (count, squares) = (values.len(), place(&values, mean, grid, &mut cells));
            }
            spread.squares += squares;
            let counts = &mut spread.counts[..];
            in_lanes(&cells[..count], |_, cell| counts[cell as usize] += 1);
        }
        spread
    }

    fn merge(&mut self, other: Self) {
        self.squares += other.squares;
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
    }
}

/// Finds each value's cell, and returns the sum of the squared distances from the mean.
fn place<T: Real>(values: &[T], mean: f64, grid: Grid, cells: &mut [u32]) -> f64 {
    vectorized(
        #[inline(always)]
        move || {
            for (cell, &value) in cells.iter_mut().zip(values) {
                *cell = grid.cell(value.into());
            }
            sum_of(values, |value| (value - mean) * (value - mean))
        },
    )
}

#[inline(always)]
fn reduce<T: Real>(values: &[T], start: T, combine: impl Fn(T, T) -> T) -> T {
    let mut lanes = [start; LANES];
    in_lanes(values, |lane, value| lanes[lane] = combine(lanes[lane], value));
    merge_lanes(&lanes, combine)
}

fn finite<T: Real>(values: &[T]) -> Vec<T> {
    values.iter().copied().filter(|value| value.is_finite()).collect()
}
