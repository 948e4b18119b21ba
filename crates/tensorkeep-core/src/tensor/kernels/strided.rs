//! Copying between two strided layouts.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::{array, ptr};

#[cfg(all(feature = "std", target_arch = "x86_64"))]
use super::x86;

const TILE: usize = 8;
/// Input columns taken at a time: a whole cache line of 4-byte elements.
const BAND: usize = 16;

type Tile<const WIDTH: usize> = [[[u8; WIDTH]; TILE]; TILE];

/// One axis of a copy, with its strides in bytes on both sides.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) from: usize,
    pub(super) to: usize,
}

const UNIT: Axis = Axis { len: 1, from: 0, to: 0 };

/// Copies elements of `width` bytes.
///
/// # Safety
///
/// Every element that the axes reach must be readable from `from` and writable from `to`, and the two sides must not
/// overlap. The other functions in this file ask the same.
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, axes: impl Iterator<Item = Axis>, width: usize) {
    let mut axes = merged(axes);
    if axes.iter().any(|axis| axis.len == 0) {
        return;
    }
    let inner = axes.pop().unwrap_or(UNIT);
    let across = axes.iter().position(|axis| axis.to == width && inner.from == width).map(|axis| axes.remove(axis));
    let plane = |from: *const u8, to: *mut u8| {
        // SAFETY: `each` passes the corner of one line or plane of the caller's elements.
        unsafe {
            match width {
                _ if inner.from == width && inner.to == width => ptr::copy_nonoverlapping(from, to, inner.len * width),
                1 => copy_plane::<1>(from, to, across, inner),
                2 => copy_plane::<2>(from, to, across, inner),
                4 => copy_plane::<4>(from, to, across, inner),
                8 => copy_plane::<8>(from, to, across, inner),
                _ => each(from, to, &[across.unwrap_or(UNIT), inner], &|from, to| from.copy_to(to, width)),
            }
        }
    };
    each(from, to, &axes, &plane);
}

/// Drops axes of one element, and joins neighbours that run on in both layouts.
fn merged(axes: impl Iterator<Item = Axis>) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for axis in axes.filter(|axis| axis.len != 1) {
        match merged.last_mut() {
            Some(outer) if outer.from == axis.from * axis.len && outer.to == axis.to * axis.len => {
                *outer = Axis { len: outer.len * axis.len, ..axis };
            }
            _ => merged.push(axis),
        }
    }
    merged
}

fn each(from: *const u8, to: *mut u8, axes: &[Axis], visit: &impl Fn(*const u8, *mut u8)) {
    let Some((axis, inner)) = axes.split_first() else { return visit(from, to) };
    for index in 0..axis.len {
        each(from.wrapping_add(index * axis.from), to.wrapping_add(index * axis.to), inner, visit);
    }
}

/// `rows`, if given, is contiguous in the output while `columns` is contiguous in the input.
unsafe fn copy_plane<const WIDTH: usize>(from: *const u8, to: *mut u8, rows: Option<Axis>, columns: Axis) {
    // SAFETY: each call gets the caller's elements, AVX2 is used only once detected, and NEON only if built in.
    unsafe {
        let Some(rows) = rows else { return copy_elements::<WIDTH>(from, to, columns, UNIT) };
        #[cfg(all(feature = "std", target_arch = "x86_64"))]
        if let (2 | 4, Some(avx2)) = (WIDTH, x86::Avx2::detect()) {
            return avx2.run(
                #[inline(always)]
                || match WIDTH {
                    2 => transpose_on_x86(from, to, rows, columns, |tile| x86::transpose_halves(tile)),
                    _ => transpose_on_x86(from, to, rows, columns, |tile| x86::transpose_words(tile)),
                },
            );
        }
        #[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
        match WIDTH {
            2 => return transpose(from, to, rows, columns, |tile| super::neon::transpose_halves(tile)),
            4 => return transpose(from, to, rows, columns, |tile| super::neon::transpose_words(tile)),
            _ => {}
        }
        transpose(from, to, rows, columns, |tile: Tile<WIDTH>| array::from_fn(|i| array::from_fn(|j| tile[j][i])));
    }
}

#[inline(always)]
unsafe fn copy_elements<const WIDTH: usize>(from: *const u8, to: *mut u8, inner: Axis, outer: Axis) {
    for i in 0..outer.len {
        for j in 0..inner.len {
            // SAFETY: element (i, j) is one of the caller's.
            unsafe {
                let (from, to) = (from.add(i * outer.from + j * inner.from), to.add(i * outer.to + j * inner.to));
                ptr::copy_nonoverlapping(from, to, WIDTH);
            }
        }
    }
}

/// An output that is larger than the cache is put together a band at a time, and written past the cache. Plain stores
/// would first fetch each line of it from memory.
#[cfg(all(feature = "std", target_arch = "x86_64"))]
#[inline(always)]
unsafe fn transpose_on_x86<const WIDTH: usize>(
    from: *const u8,
    to: *mut u8,
    rows: Axis,
    columns: Axis,
    flip: impl Fn(Tile<WIDTH>) -> Tile<WIDTH> + Copy,
) {
    const CACHE: usize = 2 << 20;
    /// The bytes of each output line that are put together at a time.
    const RUN: usize = 1024;
    /// Lines that lie a power of two apart would compete for the same places in the cache.
    const PITCH: usize = RUN + x86::CACHE_LINE;

    if columns.len * columns.to < CACHE || rows.len * WIDTH < 2 * x86::CACHE_LINE {
        // SAFETY: these are the caller's elements.
        return unsafe { transpose(from, to, rows, columns, flip) };
    }
    let mut band = [[0; PITCH]; BAND];
    for column in (0..columns.len).step_by(BAND) {
        for row in (0..rows.len).step_by(RUN / WIDTH) {
            let some_rows = Axis { len: (rows.len - row).min(RUN / WIDTH), ..rows };
            let lines = Axis { len: (columns.len - column).min(BAND), from: WIDTH, to: PITCH };
            // SAFETY: these rows and columns are among the caller's, and `band` has room for them.
            unsafe {
                transpose(from.add(row * rows.from + column * WIDTH), band.as_mut_ptr().cast(), some_rows, lines, flip);
                for (index, line) in band[..lines.len].iter().enumerate() {
                    let to = to.add((column + index) * columns.to + row * WIDTH);
                    x86::write_past_cache(&line[..some_rows.len * WIDTH], to, BAND * columns.to);
                }
            }
        }
    }
    x86::finish_writing();
}

/// Finishes a band of output lines before starting the next, since the input is in cache and the output is not.
#[inline(always)]
unsafe fn transpose<const WIDTH: usize>(
    from: *const u8,
    to: *mut u8,
    rows: Axis,
    columns: Axis,
    flip: impl Fn(Tile<WIDTH>) -> Tile<WIDTH>,
) {
    let corner = |row: usize, column: usize| {
        (from.wrapping_add(row * rows.from + column * WIDTH), to.wrapping_add(column * columns.to + row * WIDTH))
    };
    let (tiled_rows, tiled_columns) = (rows.len / TILE * TILE, columns.len / TILE * TILE);
    // SAFETY: the whole tiles, the rows below them and the columns beside them are the caller's elements.
    unsafe {
        for band in (0..tiled_columns).step_by(BAND) {
            let band = band..tiled_columns.min(band + BAND);
            for row in (0..tiled_rows).step_by(TILE) {
                for column in band.clone().step_by(TILE) {
                    let (from, to) = corner(row, column);
                    let tile = flip(array::from_fn(|i| from.add(i * rows.from).cast::<[[u8; WIDTH]; TILE]>().read()));
                    for (i, line) in tile.into_iter().enumerate() {
                        to.add(i * columns.to).cast::<[[u8; WIDTH]; TILE]>().write(line);
                    }
                }
            }
            let (from, to) = corner(tiled_rows, band.start);
            copy_elements::<WIDTH>(
                from,
                to,
                Axis { len: rows.len - tiled_rows, ..rows },
                Axis { len: band.len(), ..columns },
            );
        }
        let (from, to) = corner(0, tiled_columns);
        copy_elements::<WIDTH>(from, to, rows, Axis { len: columns.len - tiled_columns, ..columns });
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    /// The sizes give whole tiles and bands, every kind of edge, and an output that is written past the cache.
    #[test]
    fn a_transposition_moves_each_element_to_its_place() {
        let sizes = [1, 7, 8, 9, 16, 31, 40];
        for width in [1, 2, 4, 8, 16] {
            let large = matches!(width, 2 | 4).then_some((1027, 2050 / width));
            for (rows, columns) in sizes.into_iter().flat_map(|rows| sizes.map(|columns| (rows, columns))).chain(large)
            {
                let input: Vec<u8> = (0..rows * columns * width).map(|byte| (byte % 251) as u8).collect();
                let mut output = vec![0; input.len()];
                let axes = [
                    Axis { len: rows, from: columns * width, to: width },
                    Axis { len: columns, from: width, to: rows * width },
                ];
                // SAFETY: both buffers hold exactly these elements.
                unsafe { copy(input.as_ptr(), output.as_mut_ptr(), axes.into_iter(), width) };
                for (index, element) in output.chunks(width).enumerate() {
                    let source = index % rows * columns + index / rows;
                    assert_eq!(element, &input[source * width..][..width], "{rows} by {columns} of {width} bytes");
                }
            }
        }
    }
}
