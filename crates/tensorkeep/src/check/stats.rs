//! What each tensor's values look like.

use alloc::{vec, vec::Vec};

use crate::{
    base::{DType, Result},
    checkpoint::Checkpoint,
    tensor::{
        Tensor,
        read::{self, Coverage},
    },
};

const BINS: usize = 16;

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
    pub histogram: Vec<u64>,
}

impl Checkpoint {
    /// The statistics of each of [`tensors`](Self::tensors), by streaming them twice. They are `None` for a tensor
    /// that is complex, narrower than a byte, or without data.
    pub fn stats(&self) -> Result<Vec<Option<Stats>>> {
        let wide: Vec<_> =
            self.tensors().iter().map(|tensor| tensor.clone().cast(DType::F64).ok().filter(Tensor::has_data)).collect();
        let tensors: Vec<_> = wide.iter().flatten().collect();
        let mut sums = vec![Sums::default(); tensors.len()];
        for pass in [Sums::add_range, Sums::add_spread] {
            let streamed = read::stream(&tensors, Coverage::WholeStorages, |chunk| {
                pass(&mut sums[chunk.index], chunk.bytes.as_chunks().0);
                Ok(())
            });
            streamed.map_err(|error| self.blame(error))?;
        }
        let mut stats = sums.into_iter().map(Sums::finish);
        Ok(wide.iter().map(|tensor| tensor.as_ref().and_then(|_| stats.next())).collect())
    }
}

#[derive(Clone)]
struct Sums {
    stats: Stats,
    finite: u64,
    sum: f64,
    squares: f64,
}

impl Default for Sums {
    fn default() -> Self {
        let (nan, histogram) = (f64::NAN, vec![0; BINS]);
        let stats =
            Stats { min: nan, max: nan, mean: nan, deviation: nan, zeros: 0, nans: 0, infinities: 0, histogram };
        Self { stats, finite: 0, sum: 0.0, squares: 0.0 }
    }
}

impl Sums {
    fn add_range(&mut self, values: &[[u8; 8]]) {
        let stats = &mut self.stats;
        for value in values.iter().copied().map(f64::from_le_bytes) {
            if value.is_finite() {
                (stats.min, stats.max) = (stats.min.min(value), stats.max.max(value));
                (self.finite, self.sum) = (self.finite + 1, self.sum + value);
                stats.zeros += u64::from(value == 0.0);
            } else {
                *if value.is_nan() { &mut stats.nans } else { &mut stats.infinities } += 1;
            }
        }
        stats.mean = self.sum / self.finite as f64;
    }

    fn add_spread(&mut self, values: &[[u8; 8]]) {
        let stats = &mut self.stats;
        let bins_per_unit = BINS as f64 / (stats.max - stats.min);
        for value in values.iter().copied().map(f64::from_le_bytes).filter(|value| value.is_finite()) {
            self.squares += (value - stats.mean) * (value - stats.mean);
            stats.histogram[(((value - stats.min) * bins_per_unit) as usize).min(BINS - 1)] += 1;
        }
    }

    fn finish(self) -> Stats {
        Stats { deviation: (self.squares / self.finite as f64).sqrt(), ..self.stats }
    }
}
