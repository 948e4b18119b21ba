//! Counting the values that a cast turns to zero.

use super::vectorized;
use crate::base::DType::{self, BF16, F8E4M3Fnuz, F8E5M2Fnuz, F8E8M0, F16, F32};

/// Whether a cast loses the small magnitudes of its input. Of `F32`'s, `BF16` loses only the least of the subnormal.
pub fn can_turn_to_zero(from: DType, to: DType) -> bool {
    let (from, to) = (from.component(), to.component());
    let is_narrower = to.is_float() && to.width() <= from.width() && !matches!((from, to), (F32 | F16, BF16));
    from.is_float() && (to.is_int() || is_narrower)
}

/// How many of these values are not zero. The parts of a complex number count separately.
pub fn count_nonzero(dtype: DType, values: &[u8]) -> u64 {
    let dtype = dtype.component();
    if dtype == F8E8M0 {
        return values.len() as u64;
    }
    // Shifting the sign out makes a negative zero a zero too.
    let shift = u32::from(dtype.is_float() && !matches!(dtype, F8E4M3Fnuz | F8E5M2Fnuz));
    vectorized(
        #[inline(always)]
        || match dtype.width() {
            1 => count(values, |bytes| u8::from_le_bytes(bytes) << shift != 0),
            2 => count(values, |bytes| u16::from_le_bytes(bytes) << shift != 0),
            4 => count(values, |bytes| u32::from_le_bytes(bytes) << shift != 0),
            _ => count(values, |bytes| u64::from_le_bytes(bytes) << shift != 0),
        },
    )
}

#[inline(always)]
fn count<const WIDTH: usize>(values: &[u8], is_nonzero: impl Fn([u8; WIDTH]) -> bool) -> u64 {
    // A narrow counter keeps the vector lanes narrow.
    let runs = values.as_chunks().0.chunks(1 << 15);
    runs.map(|run| u64::from(run.iter().fold(0u16, |sum, &value| sum.wrapping_add(is_nonzero(value).into())))).sum()
}
