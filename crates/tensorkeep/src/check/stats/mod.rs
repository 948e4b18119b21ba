//! What each tensor's values look like.

mod grid;
mod sweeps;

use alloc::{vec, vec::Vec};
use core::mem;

use tensorkeep_core::{
    base::Result,
    tensor::{
        Tensor,
        read::{self, Coverage},
    },
};

use self::{
    grid::Grid,
    sweeps::{Extent, Spread},
};
use super::numbers::Numbers;
use crate::checkpoint::Checkpoint;

/// A summary of one tensor's values. All but the counts are of the finite ones, and are NaN if there are none.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// The mean.
    pub mean: f64,
    /// The standard deviation, of the values as a whole population.
    pub deviation: f64,
    /// How many are zero.
    pub zeros: u64,
    /// How many are NaN.
    pub nans: u64,
    /// How many are infinite.
    pub infinities: u64,
    /// How many lie in each of equal steps from `min` to `max`.
    ///
    /// A tensor of over 4 MiB is counted before its range is known. There, a value less than a 500th of a step above
    /// a boundary may be counted below it.
    pub histogram: Vec<u64>,
}

impl Checkpoint {
    /// The statistics of each of [`tensors`](Self::tensors), by streaming them once. They are `None` for a tensor
    /// that is complex, narrower than a byte, or without data.
    pub fn stats(&self) -> Result<Vec<Option<Stats>>> {
        let is_real = |tensor: &Tensor| tensor.has_data() && !tensor.dtype.is_complex() && !tensor.dtype.is_packed();
        let (places, tensors): (Vec<_>, Vec<_>) =
            self.tensors().iter().enumerate().filter(|(_, tensor)| is_real(tensor)).unzip();

        let mut stats = vec![None; self.tensors().len()];
        let mut summary = Summary::default();
        let streamed = read::stream(&tensors, Coverage::WholeStorages, |chunk| {
            let tensor = tensors[chunk.index];
            let is_last = chunk.start + chunk.bytes.len() as u64 == tensor.byte_len();
            summary.add(Numbers { dtype: tensor.dtype, bytes: chunk.bytes }, chunk.start == 0 && is_last);
            if is_last {
                stats[places[chunk.index]] = Some(mem::take(&mut summary).finish());
            }
            Ok(())
        });
        streamed.map_err(|error| self.blame(error))?;
        Ok(stats)
    }
}

/// The chunks of one tensor so far.
#[derive(Default)]
struct Summary {
    extent: Extent,
    /// The sum of the squared distances from the mean.
    squares: f64,
    grid: Grid,
    /// For each cell of the grid.
    counts: Vec<u64>,
}

impl Summary {
    /// A chunk is in memory, so it can be swept twice: for its range and mean, and then for what depends on them.
    fn add(&mut self, chunk: Numbers<'_>, is_whole_tensor: bool) {
        let (before, added) = (self.extent, Extent::of(chunk));
        self.extent.merge(added);
        if added.finite == 0 {
            return;
        }

        let Extent { min, max, .. } = self.extent;
        let grid = if is_whole_tensor { Grid::of_steps(min, max) } else { Grid::fine(min, max) };
        if grid != self.grid {
            self.counts = grid.recount(&self.grid, &self.counts);
            self.grid = grid;
        }
        let spread = Spread::of(chunk, added.mean(), &grid);
        for (count, more) in self.counts.iter_mut().zip(spread.counts) {
            *count += u64::from(more);
        }

        self.squares += spread.squares;
        if before.finite > 0 {
            // Each part's squares are about its own mean, and the gap between the two means makes up the rest.
            let weight = before.finite as f64 * added.finite as f64 / self.extent.finite as f64;
            self.squares += (added.mean() - before.mean()).powi(2) * weight;
        }
    }

    fn finish(self) -> Stats {
        let Extent { min, max, zeros, nans, infinities, finite, .. } = self.extent;
        let steps = Grid::of_steps(min, max);
        let histogram = if steps == self.grid { self.counts } else { steps.recount(&self.grid, &self.counts) };
        let (min, max) = if finite == 0 { (f64::NAN, f64::NAN) } else { (min, max) };
        let deviation = (self.squares / finite as f64).sqrt();
        Stats { min, max, mean: self.extent.mean(), deviation, zeros, nans, infinities, histogram }
    }
}
