//! Comparing the values of many pairs of tensors in one pass, which a remote file can then fetch ahead.

use std::mem;

use tensorkeep_core::{
    base::{DType, Result},
    tensor::{
        Tensor, kernels,
        read::{self, Coverage},
    },
};

use crate::{
    distance::{Sums, Tolerance},
    numbers::Numbers,
};

pub type Pair<'a> = [&'a Tensor; 2];

/// What was found of one pair.
#[derive(Clone, Copy, Default)]
pub struct Comparison {
    /// Whether their types or their bits differ.
    differs: bool,
    /// Whether two integers differ, which beyond 53 bits can still be the same `f64`.
    pub integers_differ: bool,
    /// None if the types are packed.
    pub sums: Option<Sums>,
}

/// Whether the values of two tensors can be set against each other.
pub fn are_comparable([first, second]: Pair<'_>) -> bool {
    let (ours, theirs) = (first.dtype, second.dtype);
    let are_numbers = !ours.is_packed() && !theirs.is_packed() && ours.is_complex() == theirs.is_complex();
    first.shape == second.shape && first.has_data() && second.has_data() && (ours == theirs || are_numbers)
}

/// Reads comparable pairs, and gives `found` the place and the comparison of each that differs.
pub fn compare(pairs: &[Pair<'_>], tolerance: Tolerance, mut found: impl FnMut(usize, Comparison)) -> Result<()> {
    let mut so_far = Comparison::default();
    read::side_by_side(pairs, Coverage::ViewedBytes, |part, [ours, theirs]| {
        let [first, second] = pairs[part.index];
        let differs = first.dtype != second.dtype || ours != theirs;
        so_far.differs |= differs;
        // Equal parts count towards the cosine, unless it is already known that none will be wanted.
        if !first.dtype.is_packed() && (so_far.differs || !part.is_last) {
            let ours = Numbers { dtype: first.dtype.component(), bytes: ours };
            let theirs = Numbers { dtype: second.dtype.component(), bytes: theirs };
            let sums = if differs { Sums::of(ours, theirs, tolerance) } else { Sums::of_equal(ours) };
            so_far.sums.get_or_insert_default().merge(sums);
            so_far.integers_differ |=
                differs && (wide_integers_differ(ours, theirs) || wide_integers_differ(theirs, ours));
        }
        if part.is_last {
            let comparison = mem::take(&mut so_far);
            if comparison.differs {
                found(part.index, comparison);
            }
        }
        Result::<()>::Ok(())
    })?;
    Ok(())
}

/// Whether `wide` are 64-bit integers, and `other` are not the same ones.
fn wide_integers_differ(wide: Numbers<'_>, other: Numbers<'_>) -> bool {
    if !matches!(wide.dtype, DType::I64 | DType::U64) {
        return false;
    }
    if other.dtype == wide.dtype {
        return other.bytes != wide.bytes;
    }
    let mut converted = vec![0; wide.bytes.len()];
    kernels::cast(other.dtype, wide.dtype, other.bytes, &mut converted);
    converted != wide.bytes
}

/// Whether each pair, of one type and shape, has the same bits.
pub fn have_same_bits(pairs: &[Pair<'_>]) -> Result<Vec<bool>> {
    let mut are_same = vec![true; pairs.len()];
    read::side_by_side(pairs, Coverage::ViewedBytes, |part, [first, second]| {
        are_same[part.index] &= first == second;
        Result::<()>::Ok(())
    })?;
    Ok(are_same)
}
