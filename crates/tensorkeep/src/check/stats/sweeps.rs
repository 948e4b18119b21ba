//! The two sweeps over a chunk's finite values.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use super::grid::Grid;
use crate::{
    check::numbers::{Numbers, TILE, greater, in_lanes, in_pieces, lesser, tiles},
    tensor::kernels::vectorized,
};

const LANES: usize = 16;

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
        let of_piece = |piece: Range<usize>| {
            let (mut extent, mut buffer) = (Self::default(), [0.0; TILE]);
            for tile in tiles(piece) {
                let values = numbers.widen(tile, &mut buffer);
                extent.merge(Self::of_tile(values));
            }
            extent
        };
        in_pieces(0..numbers.len(), &of_piece, Self::merge)
    }

    fn of_tile(values: &mut [f64]) -> Self {
        let extent = Self::of_finite(values);
        if extent.sum.is_finite() {
            return extent;
        }
        let nans = values.iter().filter(|value| value.is_nan()).count() as u64;
        let infinities = values.iter().filter(|value| value.is_infinite()).count() as u64;
        Self { nans, infinities, ..Self::of_finite(keep_finite(values)) }
    }

    fn of_finite(values: &[f64]) -> Self {
        vectorized(
            #[inline(always)]
            || Self {
                min: reduce(values, f64::INFINITY, lesser),
                max: reduce(values, f64::NEG_INFINITY, greater),
                sum: reduce(values, 0.0, |sum, value| sum + value),
                finite: values.len() as u64,
                zeros: values.iter().map(|&value| u64::from(value == 0.0)).sum(),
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
        let of_piece = |piece: Range<usize>| {
            let mut spread = Self { squares: 0.0, counts: vec![0; grid.cells] };
            let (mut buffer, mut cells) = ([0.0; TILE], [0; TILE]);
            for tile in tiles(piece) {
                let mut values = numbers.widen(tile, &mut buffer);
                let mut squares = place(values, mean, *grid, &mut cells);
                if !squares.is_finite() {
                    values = keep_finite(values);
                    squares = place(values, mean, *grid, &mut cells);
                }
                spread.squares += squares;
                for &cell in &cells[..values.len()] {
                    spread.counts[cell as usize] += 1;
                }
            }
            spread
        };
        in_pieces(0..numbers.len(), &of_piece, Self::merge)
    }

    fn merge(&mut self, other: Self) {
        self.squares += other.squares;
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
    }
}

/// Finds each value's cell, and returns the sum of the squared distances from the mean.
fn place(values: &[f64], mean: f64, grid: Grid, cells: &mut [u32]) -> f64 {
    vectorized(
        #[inline(always)]
        move || {
            for (cell, &value) in cells.iter_mut().zip(values) {
                *cell = grid.cell(value);
            }
            let mut squares = [0.0; LANES];
            in_lanes::<LANES>(values, |lane, value| squares[lane] += (value - mean) * (value - mean));
            squares.iter().sum()
        },
    )
}

#[inline(always)]
fn reduce(values: &[f64], start: f64, combine: impl Fn(f64, f64) -> f64) -> f64 {
    let mut lanes = [start; LANES];
    in_lanes::<LANES>(values, |lane, value| lanes[lane] = combine(lanes[lane], value));
    lanes.into_iter().fold(start, combine)
}

/// Moves the finite values to the front, and returns them.
fn keep_finite(values: &mut [f64]) -> &mut [f64] {
    let mut kept = 0;
    for index in 0..values.len() {
        values[kept] = values[index];
        kept += usize::from(values[index].is_finite());
    }
    &mut values[..kept]
}
