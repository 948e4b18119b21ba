//! Matrix multiplication.
#![allow(unsafe_code)]

use core::ops::Range;

/// Adds `factor * left * right` to `output`, for some `columns` of `right`. All three are row-major.
///
/// `left` has `rank` columns, `right` has `rank` rows, and `output` has the rows of `left` and just these columns.
pub fn add_product(output: &mut [f32], factor: f32, left: &[f32], right: &[f32], rank: usize, columns: Range<usize>) {
    if rank == 0 || output.is_empty() {
        return;
    }
    let (rows, width, right_width) = (left.len() / rank, columns.len(), right.len() / rank);
    assert!(rows.checked_mul(width) == Some(output.len()) && columns.end <= right_width, "the matrices don't fit");
    let right = &right[columns.start..];
    // SAFETY: by the assertion, every element that these sizes and strides reach is inside its slice, and those of
    // `output` are distinct.
    unsafe {
        matrixmultiply::sgemm(
            rows,
            rank,
            width,
            factor,
            left.as_ptr(),
            rank as isize,
            1,
            right.as_ptr(),
            right_width as isize,
            1,
            1.0,
            output.as_mut_ptr(),
            width as isize,
            1,
        );
    }
}
