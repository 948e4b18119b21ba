//! Arithmetic over streamed bytes of any real type: on every core, and widened only a tile at a time.

use std::ops::Range;

use bytemuck::Pod;
use tensorkeep_core::{
    base::{DType, parallel},
    tensor::{Element, kernels},
};

/// Values that stay in the nearest cache from their cast to their last use.
pub(crate) const TILE: usize = 1024;
pub(crate) const LANES: usize = 16;
/// Values that are worth a task of their own.
const TASK: usize = 256 * TILE;

/// What a tile holds: `f32` where that loses nothing, since twice as many fit a vector, and otherwise `f64`.
pub(crate) trait Real: Element + Pod + PartialOrd + From<f32> + Into<f64> {
    fn is_finite(self) -> bool {
        self.into().is_finite()
    }
}

impl Real for f32 {}
impl Real for f64 {}

/// Numbers of one real type of whole bytes.
#[derive(Clone, Copy)]
pub(crate) struct Numbers<'a> {
    pub(crate) dtype: DType,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Numbers<'a> {
    pub(crate) fn len(self) -> usize {
        self.bytes.len() / self.dtype.width()
    }

    pub(crate) fn fit_f32(self) -> bool {
        self.dtype.is_float() && self.dtype.width() <= size_of::<f32>()
    }

    /// Those in a range of at most [`TILE`]: where they lie, or else cast into `buffer`.
    pub(crate) fn tile<T: Real>(self, tile: Range<usize>, buffer: &'a mut [T; TILE]) -> &'a [T] {
        let width = self.dtype.width();
        let (input, values) = (&self.bytes[tile.start * width..tile.end * width], &mut buffer[..tile.len()]);
        if self.dtype != T::DTYPE {
            kernels::cast(self.dtype, T::DTYPE, input, bytemuck::cast_slice_mut(values));
        } else if let Ok(aligned) = bytemuck::try_cast_slice(input) {
            return aligned;
        } else {
            bytemuck::cast_slice_mut(values).copy_from_slice(input);
        }
        values
    }

    pub(crate) fn position(self, is_sought: fn(f64) -> bool) -> Option<usize> {
        let mut buffer = [0f64; TILE];
        tiles(0..self.len()).find_map(|tile| {
            let found = self.tile(tile.clone(), &mut buffer).iter().position(|&value| is_sought(value))?;
            Some(tile.start + found)
        })
    }
}

pub(crate) fn tiles(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(TILE).map(move |start| start..range.end.min(start + TILE))
}

/// Measures the pieces of a range in parallel, and merges the results.
///
/// How it is cut doesn't depend on the number of threads, so neither does the rounding of a sum.
pub(crate) fn in_pieces<T: Send>(
    range: Range<usize>,
    measure: &(impl Fn(Range<usize>) -> T + Sync),
    merge: fn(&mut T, T),
) -> T {
    if range.len() <= TASK {
        return measure(range);
    }
    let middle = range.start + range.len() / 2;
    let (mut front, back) = parallel::join(
        || in_pieces(range.start..middle, measure, merge),
        || in_pieces(middle..range.end, measure, merge),
    );
    merge(&mut front, back);
    front
}

/// Unlike `f64::max`, this is one vector instruction. It gives `so_far` if `value` is NaN.
#[inline(always)]
pub(crate) fn greater<T: PartialOrd>(so_far: T, value: T) -> T {
    if value > so_far { value } else { so_far }
}

#[inline(always)]
pub(crate) fn lesser<T: PartialOrd>(so_far: T, value: T) -> T {
    if value < so_far { value } else { so_far }
}

/// Gives the values to lanes in turn. A compiler may not reorder one running sum to vectorize it, but can run several.
#[inline(always)]
pub(crate) fn in_lanes<T: Copy>(values: &[T], mut add: impl FnMut(usize, T)) {
    let (rows, rest) = values.as_chunks::<LANES>();
    for row in rows {
        for (lane, &value) in row.iter().enumerate() {
            add(lane, value);
        }
    }
    for &value in rest {
        add(0, value);
    }
}

#[inline(always)]
pub(crate) fn sum_of<T: Real>(values: &[T], term: impl Fn(f64) -> f64) -> f64 {
    let mut sums = [0.0; LANES];
    in_lanes(values, |lane, value| sums[lane] += term(value.into()));
    merge_lanes(&sums, |sum, more| sum + more)
}

/// Inlined, it leads the compiler to keep the lanes apart, and not in vectors.
#[inline(never)]
pub(crate) fn merge_lanes<T: Copy>(lanes: &[T; LANES], combine: impl Fn(T, T) -> T) -> T {
    lanes[1..].iter().copied().fold(lanes[0], combine)
}
