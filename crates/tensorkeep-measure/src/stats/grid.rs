//! Cells of equal width to count values in.

use crate::numbers::{greater, lesser};

/// The values span at least half of these, so there are over 500 to each of 16 steps.
const FINE_CELLS: usize = 16 << 10;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Grid {
    origin: f64,
    /// Cells to a unit, or zero if all the values are at the origin.
    scale: f64,
    pub(super) cells: usize,
}

impl Grid {
    /// The histogram's own steps.
    pub(super) fn of_steps(steps: usize, min: f64, max: f64) -> Self {
        let scale = if max > min { steps as f64 / (max - min) } else { 0.0 };
        Self { origin: min, scale, cells: steps }
    }

    /// For values whose range may yet grow. Its cells start at multiples of their width, which is a power of two, so
    /// each lies wholly inside a cell of the grid for any wider range.
    pub(super) fn fine(min: f64, max: f64) -> Self {
        if min == max {
            return Self { origin: min, scale: 0.0, cells: 1 };
        }
        let least_width = ((max - min) / (FINE_CELLS - 2) as f64).max(f64::MIN_POSITIVE);
        let width = least_width.log2().ceil().exp2();
        Self { origin: (min / width).floor() * width, scale: width.recip(), cells: FINE_CELLS }
    }

    /// The cell of a value, or the nearest one.
    #[inline(always)]
    pub(super) fn cell(&self, value: f64) -> u32 {
        /// Adding this leaves a small whole number in the low bits, which vectorizes where `as` doesn't.
        const SHIFT: f64 = (1u64 << 52) as f64;
        let position = lesser((self.cells - 1) as f64, greater(0.0, (value - self.origin) * self.scale));
        (position.floor() + SHIFT).to_bits() as u32
    }

    /// Counts in this grid, from those in a finer one. Each of its cells goes where its start does.
    pub(super) fn recount(&self, finer: &Self, counts: &[u64]) -> Vec<u64> {
        let mut recounted = vec![0; self.cells];
        for (cell, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let start = if cell == 0 { finer.origin } else { finer.origin + cell as f64 / finer.scale };
            recounted[self.cell(start) as usize] += count;
        }
        recounted
    }
}
