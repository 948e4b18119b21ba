//! Measuring the versions of tensors, each against the one before, while reading every byte once.
//!
//! The stream takes a slab of a tensor from each checkpoint in turn, so only the slab before has to be kept.

use std::{borrow::Cow, mem, ops::Range};

use tensorkeep_core::{
    base::Result,
    tensor::{
        Tensor,
        kernels::vectorized,
        read::{self, Coverage},
    },
};

use super::Point;
use crate::numbers::{LANES, Numbers, Real, TILE, in_pieces, merge_lanes, sum_of, tiles};

/// In values.
const SLAB: usize = 1 << 20;

struct Slab<'a> {
    values: Cow<'a, Tensor>,
    /// Its tensor's place among all the versions.
    version: usize,
    /// Whether the slab before it is the same part of the version before.
    follows: bool,
}

/// A point for each version of each run, in their order. A run's versions have one shape, and real values.
#[doc(hidden)]
pub fn follow(runs: &[Vec<&Tensor>]) -> Result<Vec<Point>> {
    let (mut slabs, mut versions) = (Vec::new(), 0);
    for run in runs {
        let count = run.first().map_or(0, |tensor| tensor.element_count());
        for start in (0..count.max(1)).step_by(SLAB) {
            for (place, &tensor) in run.iter().enumerate() {
                slabs.push(Slab { values: slab_of(tensor, start)?, version: versions + place, follows: place > 0 });
            }
        }
        versions += run.len();
    }

    let mut totals = vec![Squares::default(); versions];
    let (mut before, mut now) = (Vec::new(), Vec::new());
    let tensors: Vec<&Tensor> = slabs.iter().map(|slab| &*slab.values).collect();
    read::stream(&tensors, Coverage::WholeStorages, |chunk| {
        let (slab, dtype) = (&slabs[chunk.index], tensors[chunk.index].dtype);
        now.extend_from_slice(chunk.bytes);
        if now.len() as u64 == slab.values.byte_len() {
            let before_it = slab.follows.then(|| Numbers { dtype: tensors[chunk.index - 1].dtype, bytes: &before });
            totals[slab.version].merge(Squares::of(Numbers { dtype, bytes: &now }, before_it));
            mem::swap(&mut before, &mut now);
            now.clear();
        }
        Result::<()>::Ok(())
    })?;

    let follows = runs.iter().flat_map(|run| (0..run.len()).map(|place| place > 0));
    let point = |(Squares { values, changes, nans, infinities }, follows): (Squares, bool)| Point {
        norm: values.sqrt(),
        change: follows.then(|| changes.sqrt()),
        nans,
        infinities,
    };
    Ok(totals.into_iter().zip(follows).map(point).collect())
}

fn slab_of(tensor: &Tensor, start: usize) -> Result<Cow<'_, Tensor>> {
    let count = tensor.element_count();
    if count <= SLAB {
        return Ok(Cow::Borrowed(tensor));
    }
    Ok(Cow::Owned(tensor.clone().reshape(vec![count].into())?.window(&[start], &[SLAB.min(count - start)])))
}

/// The sums of the squares of what is finite, and the counts of what is not.
#[derive(Clone, Copy, Default)]
struct Squares {
    values: f64,
    changes: f64,
    nans: u64,
    infinities: u64,
}

impl Squares {
    fn of(now: Numbers<'_>, before: Option<Numbers<'_>>) -> Self {
        let before = before.unwrap_or(now);
        let of_piece = if now.fit_f32() && before.fit_f32() { Self::of_piece::<f32> } else { Self::of_piece::<f64> };
        in_pieces(0..now.len(), &|piece| of_piece(now, before, piece), Self::merge)
    }

    fn of_piece<T: Real>(now: Numbers<'_>, before: Numbers<'_>, piece: Range<usize>) -> Self {
        let (mut total, mut nows, mut befores) = (Self::default(), [T::zeroed(); TILE], [T::zeroed(); TILE]);
        for tile in tiles(piece) {
            let (now, before) = (now.tile(tile.clone(), &mut nows), before.tile(tile, &mut befores));
            let added = Self::of_finite(now, before);
            total.merge(if (added.values + added.changes).is_finite() { added } else { Self::of_any(now, before) });
        }
        total
    }

    fn of_finite<T: Real>(now: &[T], before: &[T]) -> Self {
        let square_of_change = |now: T, before: T| {
            let (now, before): (f64, f64) = (now.into(), before.into());
            (now - before) * (now - before)
        };
        vectorized(
            #[inline(always)]
            || {
                let ((nows, now_rest), (befores, before_rest)) =
                    (now.as_chunks::<LANES>(), before.as_chunks::<LANES>());
                let mut lanes = [0.0; LANES];
                for (now, before) in nows.iter().zip(befores) {
                    for lane in 0..LANES {
                        lanes[lane] += square_of_change(now[lane], before[lane]);
                    }
                }
                let rest: f64 = now_rest.iter().zip(before_rest).map(|(&a, &b)| square_of_change(a, b)).sum();
                let changes = merge_lanes(&lanes, |sum, more| sum + more) + rest;
                Self { values: sum_of(now, |value| value * value), changes, ..Self::default() }
            },
        )
    }

    fn of_any<T: Real>(now: &[T], before: &[T]) -> Self {
        let square = |value: f64| if value.is_finite() { value * value } else { 0.0 };
        let mut total = Self::default();
        for (&now, &before) in now.iter().zip(before) {
            let (now, before): (f64, f64) = (now.into(), before.into());
            let (nans, infinities) = (now.is_nan().into(), now.is_infinite().into());
            total.merge(Self { values: square(now), changes: square(now - before), nans, infinities });
        }
        total
    }

    fn merge(&mut self, other: Self) {
        self.values += other.values;
        self.changes += other.changes;
        self.nans += other.nans;
        self.infinities += other.infinities;
    }
}
