//! What it takes to draw a tensor.

use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{
        Tensor,
        read::{self, Coverage, Part},
    },
};

use crate::{
    heat_map::{HeatMap, Reducer},
    numbers::{Numbers, TILE, tiles},
    stats::{Stats, Summary},
};

const HISTOGRAM_STEPS: usize = 64;

/// A tensor's statistics, with a finer histogram than usual, and its heat map.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Portrait {
    /// Its histogram has 64 steps.
    pub stats: Stats,
    /// Where its large values lie.
    pub heat_map: HeatMap,
}

impl Portrait {
    /// Streams `tensors` once, and gives `found` the place and the portrait of each that [has one](Stats::exist_for).
    /// No heat map has more than `blocks` blocks.
    pub fn of_each(tensors: &[&Tensor], blocks: usize, mut found: impl FnMut(usize, Self)) -> Result<()> {
        let real = tensors.iter().enumerate().filter(|(_, tensor)| Stats::exist_for(tensor));
        let (places, rows): (Vec<_>, Vec<_>) = real.map(|(place, &tensor)| (place, [tensor])).unzip();
        let mut sitting = Sitting { blocks, so_far: None };
        read::side_by_side(&rows, Coverage::WholeStorages, |part, [bytes]| {
            let [tensor] = rows[part.index];
            if let Some(portrait) = sitting.add(tensor, part, Numbers { dtype: tensor.dtype, bytes }) {
                found(places[part.index], portrait);
            }
            Ok(())
        })
        .map(drop)
    }

    /// The same for the second of each pair less the first, which must have one shape. NaN equals NaN.
    pub fn of_changes(pairs: &[[&Tensor; 2]], blocks: usize, mut found: impl FnMut(usize, Self)) -> Result<()> {
        if let Some([first, _]) = pairs.iter().find(|[first, second]| first.shape != second.shape) {
            return Err(invalid!("a change of shape can't be drawn").at_tensor(first.name()));
        }
        let real = pairs.iter().copied().enumerate().filter(|(_, pair)| pair.iter().copied().all(Stats::exist_for));
        let (places, rows): (Vec<_>, Vec<_>) = real.unzip();
        let (mut sitting, mut changes) = (Sitting { blocks, so_far: None }, Vec::new());
        read::side_by_side(&rows, Coverage::ViewedBytes, |part, [before, after]| {
            let [first, second] = rows[part.index];
            let before = Numbers { dtype: first.dtype, bytes: before };
            subtract(Numbers { dtype: second.dtype, bytes: after }, before, &mut changes);
            let changes = Numbers { dtype: DType::F64, bytes: bytemuck::cast_slice(&changes) };
            if let Some(portrait) = sitting.add(second, part, changes) {
                found(places[part.index], portrait);
            }
            Ok(())
        })
        .map(drop)
    }
}

struct Sitting {
    blocks: usize,
    so_far: Option<(Summary, Reducer)>,
}

impl Sitting {
    /// Gives the portrait with the tensor's last part.
    fn add(&mut self, tensor: &Tensor, part: &Part, numbers: Numbers<'_>) -> Option<Portrait> {
        let begin = || (Summary::new(HISTOGRAM_STEPS), Reducer::new(&tensor.shape, self.blocks));
        let (summary, reducer) = self.so_far.get_or_insert_with(begin);
        summary.add(numbers, part);
        reducer.add(numbers);
        let (summary, reducer) = self.so_far.take_if(|_| part.is_last)?;
        Some(Portrait { stats: summary.finish(&tensor.shape), heat_map: reducer.finish() })
    }
}

fn subtract(after: Numbers<'_>, before: Numbers<'_>, changes: &mut Vec<f64>) {
    let (mut afters, mut befores) = ([0f64; TILE], [0f64; TILE]);
    changes.clear();
    for tile in tiles(0..after.len()) {
        let pairs = after.tile(tile.clone(), &mut afters).iter().zip(before.tile(tile, &mut befores));
        changes.extend(pairs.map(|(a, b)| if a == b || (a.is_nan() && b.is_nan()) { 0.0 } else { a - b }));
    }
}
