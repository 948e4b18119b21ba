//! Arithmetic over streamed bytes of any real type: on every core, and as `f64` only a tile at a time.

use core::ops::Range;

use crate::{
    base::{DType, parallel},
    tensor::kernels,
};

/// Values that stay in the nearest cache from their cast to their last use.
pub(super) const TILE: usize = 1024;
/// Values that are worth a task of their own.
const TASK: usize = 256 * TILE;

/// Numbers of one real type of whole bytes.
#[derive(Clone, Copy)]
pub(super) struct Numbers<'a> {
    pub(super) dtype: DType,
    pub(super) bytes: &'a [u8],
}

impl Numbers<'_> {
    pub(super) fn len(self) -> usize {
        self.bytes.len() / self.dtype.width()
    }

    /// Those in a range of at most [`TILE`], at the start of `buffer`.
    pub(super) fn widen(self, tile: Range<usize>, buffer: &mut [f64; TILE]) -> &mut [f64] {
        let width = self.dtype.width();
        let (input, values) = (&self.bytes[tile.start * width..tile.end * width], &mut buffer[..tile.len()]);
        let output = bytemuck::cast_slice_mut(values);
        if self.dtype == DType::F64 {
            output.copy_from_slice(input);
        } else {
            kernels::cast(self.dtype, DType::F64, input, output);
        }
        for value in &mut *values {
            *value = f64::from_bits(u64::from_le(value.to_bits()));
        }
        values
    }
}

pub(super) fn tiles(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(TILE).map(move |start| start..range.end.min(start + TILE))
}

/// Measures the pieces of a range in parallel, and merges the results.
///
/// How it is cut doesn't depend on the number of threads, so neither does the rounding of a sum.
pub(super) fn in_pieces<T: Send>(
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
pub(super) fn greater(so_far: f64, value: f64) -> f64 {
    if value > so_far { value } else { so_far }
}

#[inline(always)]
pub(super) fn lesser(so_far: f64, value: f64) -> f64 {
    if value < so_far { value } else { so_far }
}

/// Gives the values to lanes in turn. A compiler may not reorder one running sum to vectorize it, but can run several.
#[inline(always)]
pub(super) fn in_lanes<const LANES: usize>(values: &[f64], mut add: impl FnMut(usize, f64)) {
    let (rows, rest) = values.as_chunks::<LANES>();
    for row in rows {
        row.iter().enumerate().for_each(|(lane, &value)| add(lane, value));
    }
    rest.iter().for_each(|&value| add(0, value));
}
