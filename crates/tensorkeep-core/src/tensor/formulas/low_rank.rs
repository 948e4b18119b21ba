//! A matrix plus the product of two thin ones.

use super::rows::rows_touched;
use crate::{
    base::{DType, Result, invalid},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
        kernels,
    },
};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const BASE: usize = 2;

/// Every multiplication first rearranges all of the right matrix, which pays only over this many rows.
const ROWS_AT_ONCE: usize = 64;

/// `base + factor * left * right`, as `F32`. All of the base's axes but the first count as its columns.
pub fn add_product(base: Tensor, factor: f32, left: Tensor, right: Tensor) -> Result<Tensor> {
    let shape = base.shape().to_vec();
    let formula = match (&shape[..], left.shape(), right.shape()) {
        (&[rows, ref others @ ..], &[left_rows, rank], &[right_rows, columns])
            if left_rows == rows && right_rows == rank && columns == others.iter().product::<usize>() =>
        {
            LowRank { factor, rank, columns, has_base: true }
        }
        (_, left, right) => {
            return Err(invalid!("{left:?} times {right:?} can't be added to {shape:?}").at_tensor(base.name()));
        }
    };
    let inputs = vec![
        Input::side(left.cast(DType::F32)?),
        Input::Held(right.cast(DType::F32)?),
        Input::Streamed(base.cast(DType::F32)?),
    ];
    Tensor::computed(formula, inputs, DType::F32, &shape)
}

/// The product of two matrices, as `F32`.
pub fn product(left: Tensor, right: Tensor) -> Result<Tensor> {
    let (rows, rank, columns) = match (left.shape(), right.shape()) {
        (&[rows, rank], &[right_rows, columns]) if rank == right_rows => (rows, rank, columns),
        (first, second) => return Err(invalid!("{first:?} can't be multiplied by {second:?}").at_tensor(left.name())),
    };
    let inputs = vec![Input::side(left.cast(DType::F32)?), Input::Held(right.cast(DType::F32)?)];
    Tensor::computed(LowRank { factor: 1.0, rank, columns, has_base: false }, inputs, DType::F32, &[rows, columns])
}

struct LowRank {
    factor: f32,
    rank: usize,
    columns: usize,
    has_base: bool,
}

impl Formula for LowRank {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, mut first: usize, mut output: &mut [f32]) -> Result<()> {
        if self.has_base {
            inputs.read(BASE, first, output)?;
        } else {
            output.fill(0.0);
        }
        let right = inputs.get(RIGHT, 0..self.rank * self.columns)?;
        // The output is the end of a row, some whole rows, and the start of another.
        while !output.is_empty() {
            let column = first % self.columns;
            let width = output.len().min(self.columns - column);
            let len = if width == self.columns { output.len() / width * width } else { width };
            let rows = rows_touched(first, len, self.columns);
            let left = inputs.get(LEFT, rows.start * self.rank..rows.end * self.rank)?;

            let (part, rest) = output.split_at_mut(len);
            kernels::add_product(part, self.factor, &left, &right, self.rank, column..column + width);
            (first, output) = (first + len, rest);
        }
        Ok(())
    }

    fn least_block(&self) -> usize {
        ROWS_AT_ONCE.saturating_mul(self.columns)
    }
}
