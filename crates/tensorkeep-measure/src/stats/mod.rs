//! What each tensor's values look like.

mod grid;
mod sweeps;

use std::mem;

use tensorkeep_core::{
    base::Result,
    tensor::{
        Tensor,
        read::{self, Coverage, Part},
    },
};

use self::{
    grid::Grid,
    sweeps::{Extent, Spread},
};
use crate::numbers::Numbers;

/// Of a histogram.
const STEPS: usize = 16;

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
    /// The index of the first NaN, in row-major order.
    pub first_nan: Option<Vec<usize>>,
    /// The index of the first infinity.
    pub first_infinity: Option<Vec<usize>>,
    /// How many lie in each of equal steps from `min` to `max`.
    ///
    /// A tensor of over 4 MiB is counted before its range is known. There, a value less than a 500th of a step above
    /// a boundary may be counted below it.
    pub histogram: Vec<u64>,
}

impl Stats {
    /// Whether `tensor` has any: it must have data, of a real type of whole bytes.
    pub fn exist_for(tensor: &Tensor) -> bool {
        tensor.has_data() && !tensor.dtype.is_complex() && !tensor.dtype.is_packed()
    }

    /// Streams `tensors` once, and gives `found` the place and the statistics of each that has them.
    pub fn of_each(tensors: &[&Tensor], mut found: impl FnMut(usize, Self)) -> Result<()> {
        let real = tensors.iter().enumerate().filter(|(_, tensor)| Self::exist_for(tensor));
        let (places, rows): (Vec<_>, Vec<_>) = real.map(|(place, &tensor)| (place, [tensor])).unzip();
        let mut summary = Summary::new(STEPS);
        read::side_by_side(&rows, Coverage::WholeStorages, |part, [bytes]| {
            let [tensor] = rows[part.index];
            summary.add(Numbers { dtype: tensor.dtype, bytes }, part);
            if part.is_last {
                found(places[part.index], mem::replace(&mut summary, Summary::new(STEPS)).finish(&tensor.shape));
            }
            Ok(())
        })
        .map(drop)
    }
}

/// The chunks of one tensor so far.
#[derive(Default)]
pub(crate) struct Summary {
    steps: usize,
    extent: Extent,
    first_nan: Option<usize>,
    first_infinity: Option<usize>,
    /// The sum of the squared distances from the mean.
    squares: f64,
    grid: Grid,
    /// For each cell of the grid.
    counts: Vec<u64>,
}

impl Summary {
    pub(crate) fn new(steps: usize) -> Self {
        Self { steps, ..Self::default() }
    }

    /// A chunk is in memory, so it can be swept twice: for its range and mean, and then for what depends on them.
    pub(crate) fn add(&mut self, chunk: Numbers<'_>, part: &Part) {
        let (before, added) = (self.extent, Extent::of(chunk));
        self.extent.merge(added);
        if added.nans > 0 && before.nans == 0 {
            self.first_nan = chunk.position(f64::is_nan).map(|position| part.elements.start + position);
        }
        if added.infinities > 0 && before.infinities == 0 {
            self.first_infinity = chunk.position(f64::is_infinite).map(|position| part.elements.start + position);
        }
        if added.finite == 0 {
            return;
        }

        let Extent { min, max, .. } = self.extent;
        let is_whole_tensor = part.elements.start == 0 && part.is_last;
        let grid = if is_whole_tensor { Grid::of_steps(self.steps, min, max) } else { Grid::fine(min, max) };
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

    pub(crate) fn finish(self, shape: &[usize]) -> Stats {
        let Extent { min, max, zeros, nans, infinities, finite, .. } = self.extent;
        let steps = Grid::of_steps(self.steps, min, max);
        let histogram = if steps == self.grid { self.counts } else { steps.recount(&self.grid, &self.counts) };
        let (min, max) = if finite == 0 { (f64::NAN, f64::NAN) } else { (min, max) };
        let deviation = (self.squares / finite as f64).sqrt();
        let [first_nan, first_infinity] =
            [self.first_nan, self.first_infinity].map(|first| Some(unravel(first?, shape)));
        let mean = self.extent.mean();
        Stats { min, max, mean, deviation, zeros, nans, infinities, first_nan, first_infinity, histogram }
    }
}

/// The index of the value that has so many before it in row-major order.
fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (index, &len) in index.iter_mut().zip(shape).rev() {
        (position, *index) = (position / len, position % len);
    }
    index
}
