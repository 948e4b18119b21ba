//! The products from which LoHa and LoKr make their updates.

use super::rows::row_parts;
use crate::{
    base::{DType, Result, invalid},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
    },
};

const FIRST: usize = 0;
const SECOND: usize = 1;

/// The product of two tensors of one shape, element by element, as `F32`.
pub fn hadamard_product(first: Tensor, second: Tensor) -> Result<Tensor> {
    let shape = first.shape().to_vec();
    if second.shape() != shape {
        return Err(invalid!("{shape:?} can't be multiplied by {:?}, element by element", second.shape()));
    }
    let inputs = vec![Input::Streamed(first.cast(DType::F32)?), Input::Streamed(second.cast(DType::F32)?)];
    Tensor::computed(Hadamard, inputs, DType::F32, &shape)
}

struct Hadamard;

impl Formula for Hadamard {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f32]) -> Result<()> {
        inputs.read(FIRST, first, output)?;
        let factors = inputs.get::<f32>(SECOND, first..first + output.len())?;
        output.iter_mut().zip(&*factors).for_each(|(value, factor)| *value *= factor);
        Ok(())
    }
}

/// The matrix that has, in the place of each value of `first`, all of `second` times that value. It is `F32`.
pub fn kronecker_product(first: Tensor, second: Tensor) -> Result<Tensor> {
    let (&[rows, columns], &[block_rows, block_columns]) = (first.shape(), second.shape()) else {
        return Err(invalid!("{:?} and {:?} are not both matrices", first.shape(), second.shape()));
    };
    let shape = [rows.saturating_mul(block_rows), columns.saturating_mul(block_columns)];
    let inputs = vec![Input::Held(first.cast(DType::F32)?), Input::Held(second.cast(DType::F32)?)];
    Tensor::computed(Kronecker { columns, block_rows, block_columns }, inputs, DType::F32, &shape)
}

struct Kronecker {
    /// Of the first matrix.
    columns: usize,
    block_rows: usize,
    block_columns: usize,
}

impl Formula for Kronecker {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f32]) -> Result<()> {
        // Each run is a row of one block.
        for run in row_parts(first, output, self.block_columns) {
            let (row, block) = (run.row / self.columns, run.row % self.columns);
            let place = row / self.block_rows * self.columns + block;
            let factor = inputs.get::<f32>(FIRST, place..place + 1)?[0];
            let start = row % self.block_rows * self.block_columns;
            let values = inputs.get::<f32>(SECOND, start + run.columns.start..start + run.columns.end)?;
            run.values.iter_mut().zip(&*values).for_each(|(output, value)| *output = factor * value);
        }
        Ok(())
    }
}
