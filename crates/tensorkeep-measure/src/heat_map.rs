//! A tensor reduced to a small picture, in which one outlier still shows.

use tensorkeep_core::tensor::kernels::vectorized;

use crate::numbers::{Numbers, TILE, tiles};

const LONGEST_SIDE: usize = 256;
/// Rows up to this long are laid over each other, which vectorizes however narrow a cell is.
const LONGEST_OVERLAID: usize = 16 << 10;

/// A tensor as a matrix, cut into blocks of nearly equal size. Its rows are the first axis that is longer than 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeatMap {
    /// The rows and columns of the matrix. A vector has one row.
    pub matrix: [usize; 2],
    /// The rows and columns of blocks. Of `n` blocks along an axis of `len`, block `i` starts at `⌈i * len / n⌉`.
    pub blocks: [usize; 2],
    /// Row by row, each block's value of the greatest magnitude. NaN counts as greater than infinity.
    pub peaks: Vec<f32>,
}

/// A [`HeatMap`] in the making.
pub(crate) struct Reducer {
    matrix: [usize; 2],
    blocks: [usize; 2],
    /// The greatest [`key`] of each block.
    keys: Vec<u32>,
    /// The same for each column of the current row of blocks. It is empty if rows are too long.
    overlaid: Vec<u32>,
    /// Where the next value lies in the matrix.
    next: [usize; 2],
}

impl Reducer {
    pub(crate) fn new(shape: &[usize], most_blocks: usize) -> Self {
        let count: usize = shape.iter().product();
        let rows = shape.iter().copied().find(|&len| len > 1).filter(|&len| len < count).unwrap_or(1);
        let columns = count / rows;
        let fit = |len: usize, across: usize| len.min(LONGEST_SIDE).min((most_blocks / across.max(1)).max(1));
        let width = fit(columns, rows.min(most_blocks.isqrt()));
        let height = fit(rows, width);
        let overlaid = vec![0; if columns <= LONGEST_OVERLAID { columns } else { 0 }];
        Self { matrix: [rows, columns], blocks: [height, width], keys: vec![0; height * width], overlaid, next: [0, 0] }
    }

    pub(crate) fn add(&mut self, numbers: Numbers<'_>) {
        let (mut narrow, mut wide) = ([0f32; TILE], [0f64; TILE]);
        for tile in tiles(0..numbers.len()) {
            if numbers.fit_f32() {
                self.add_tile(numbers.tile(tile, &mut narrow));
                continue;
            }
            let values = numbers.tile(tile, &mut wide);
            for (narrow, &value) in narrow.iter_mut().zip(values) {
                *narrow = if value.is_finite() { (value as f32).clamp(f32::MIN, f32::MAX) } else { value as f32 };
            }
            self.add_tile(&narrow[..values.len()]);
        }
    }

    fn add_tile(&mut self, mut values: &[f32]) {
        while !values.is_empty() {
            let [row, column] = self.next;
            let (part, rest) = values.split_at(values.len().min(self.matrix[1] - column));
            let block_row = self.block_of(0, row);
            if self.overlaid.is_empty() {
                self.add_to_blocks(block_row, column, part);
            } else {
                overlay(&mut self.overlaid[column..], part);
            }
            values = rest;
            self.next[1] += part.len();
            if self.next[1] == self.matrix[1] {
                self.next = [row + 1, 0];
                if self.block_of(0, row + 1) != block_row {
                    self.close(block_row);
                }
            }
        }
    }

    fn add_to_blocks(&mut self, block_row: usize, mut column: usize, mut values: &[f32]) {
        while !values.is_empty() {
            let block = self.block_of(1, column);
            let (part, rest) = values.split_at(values.len().min(self.first_column(block + 1) - column));
            let peak = &mut self.keys[block_row * self.blocks[1] + block];
            *peak = vectorized(
                #[inline(always)]
                || part.iter().map(|&value| key(value)).fold(*peak, u32::max),
            );
            (column, values) = (column + part.len(), rest);
        }
    }

    fn close(&mut self, block_row: usize) {
        if self.overlaid.is_empty() {
            return;
        }
        for block in 0..self.blocks[1] {
            let columns = &self.overlaid[self.first_column(block)..self.first_column(block + 1)];
            self.keys[block_row * self.blocks[1] + block] = columns.iter().copied().fold(0, u32::max);
        }
        self.overlaid.fill(0);
    }

    fn block_of(&self, axis: usize, index: usize) -> usize {
        (index as u64 * self.blocks[axis] as u64 / self.matrix[axis] as u64) as usize
    }

    fn first_column(&self, block: usize) -> usize {
        (block as u64 * self.matrix[1] as u64).div_ceil(self.blocks[1] as u64) as usize
    }

    pub(crate) fn finish(self) -> HeatMap {
        let peaks = self.keys.into_iter().map(|key| f32::from_bits(key.rotate_right(1))).collect();
        HeatMap { matrix: self.matrix, blocks: self.blocks, peaks }
    }
}

/// With its sign moved to the lowest bit, a float sorts by magnitude as an integer.
#[inline(always)]
fn key(value: f32) -> u32 {
    value.to_bits().rotate_left(1)
}

fn overlay(keys: &mut [u32], values: &[f32]) {
    vectorized(
        #[inline(always)]
        || keys.iter_mut().zip(values).for_each(|(peak, &value)| *peak = key(value).max(*peak)),
    );
}
