//! A run of a matrix's row-major values, taken a row at a time.

use std::{iter, mem, ops::Range};

/// The part of one row that a run covers.
pub(super) struct RowPart<'a> {
    pub(super) row: usize,
    pub(super) columns: Range<usize>,
    pub(super) values: &'a mut [f32],
}

/// Cuts `values`, which start at number `first` of a matrix with rows of `row_len`, where its rows end.
pub(super) fn row_parts(mut first: usize, mut values: &mut [f32], row_len: usize) -> impl Iterator<Item = RowPart<'_>> {
    iter::from_fn(move || {
        if values.is_empty() {
            return None;
        }
        let (row, start) = (first / row_len, first % row_len);
        let len = values.len().min(row_len - start);
        let (part, rest) = mem::take(&mut values).split_at_mut(len);
        values = rest;
        first += len;
        Some(RowPart { row, columns: start..start + len, values: part })
    })
}

/// The rows that `len` values from number `first` touch. There must be at least one value.
pub(super) fn rows_touched(first: usize, len: usize, row_len: usize) -> Range<usize> {
    first / row_len..(first + len).div_ceil(row_len)
}
