//! Tensors scaled by something that takes all of their values to work out, which costs one more pass over them.

use once_cell::race::OnceBox;

use super::rows::row_parts;
use crate::{
    base::{DType, Result, invalid, memory},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
    },
};

const VALUES: usize = 0;

/// The numbers that the first pass reads at a time.
const BLOCK: usize = 64 << 10;

/// Shows `visit` the `count` values of the first input, a block at a time, each with the number of its first.
fn for_each_block(inputs: &mut Inputs<'_>, count: usize, mut visit: impl FnMut(usize, &mut [f32])) -> Result<()> {
    let mut block = vec![0.0; BLOCK.min(count)];
    for first in (0..count).step_by(BLOCK) {
        let block = &mut block[..BLOCK.min(count - first)];
        inputs.read(VALUES, first, block)?;
        visit(first, block);
    }
    Ok(())
}

/// `values`, as `F32`, with each slice along `axis` scaled to its length in `lengths`. No axis means all as one.
pub fn with_lengths(values: Tensor, axis: Option<usize>, lengths: Tensor) -> Result<Tensor> {
    let (shape, count) = (values.shape().to_vec(), values.element_count());
    let (slices, run) = match axis {
        Some(axis) => (values.axis_len(axis)?, shape[axis + 1..].iter().product()),
        None => (1, count),
    };
    if lengths.element_count() != slices {
        let misfit = invalid!("it has {} norms, and a weight of {shape:?} needs {slices}", lengths.element_count());
        return Err(misfit.at_tensor(lengths.name()));
    }
    let inputs = vec![Input::Streamed(values.cast(DType::F32)?), Input::Streamed(lengths.cast(DType::F32)?)];
    Tensor::computed(WithLengths { count, slices, run, factors: OnceBox::new() }, inputs, DType::F32, &shape)
}

struct WithLengths {
    count: usize,
    slices: usize,
    /// How many neighbouring values are in one slice.
    run: usize,
    factors: OnceBox<Vec<f32>>,
}

impl WithLengths {
    const LENGTHS: usize = 1;

    fn find_factors(&self, inputs: &mut Inputs<'_>) -> Result<Vec<f32>> {
        let mut squares = memory::zeroed::<f64>(self.slices)?;
        for_each_block(inputs, self.count, |first, block| {
            for part in row_parts(first, block, self.run) {
                squares[part.row % self.slices] +=
                    part.values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
            }
        })?;
        let lengths = inputs.get::<f32>(Self::LENGTHS, 0..self.slices)?;
        Ok(lengths.iter().zip(squares).map(|(&length, squares)| (f64::from(length) / squares.sqrt()) as f32).collect())
    }
}

impl Formula for WithLengths {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f32]) -> Result<()> {
        let factors = self.factors.get_or_try_init(|| self.find_factors(inputs).map(Box::new))?;
        inputs.read(VALUES, first, output)?;
        for part in row_parts(first, output, self.run) {
            let factor = factors[part.row % self.slices];
            part.values.iter_mut().for_each(|value| *value *= factor);
        }
        Ok(())
    }
}

/// `values`, as `F32`, divided by the largest singular value that the vectors `u` and `v` give.
///
/// The matrix has one axis for its rows: the first, or for a transposed convolution the second. Where `u` fits both,
/// the right one is that for which the vectors are singular, and so give the larger value.
pub fn divide_by_singular_value(values: Tensor, u: Tensor, v: Tensor) -> Result<Tensor> {
    let (shape, count) = (values.shape().to_vec(), values.element_count());
    let (rows, columns) = (u.element_count(), v.element_count());
    let fits = |axis: &usize| shape.get(*axis) == Some(&rows) && rows.checked_mul(columns) == Some(count);
    let mut runs: Vec<usize> = (0..2).filter(fits).map(|axis| shape[axis + 1..].iter().product()).collect();
    if shape.len() == 2 {
        // A square matrix is a linear layer's.
        runs.truncate(1);
    }
    if runs.is_empty() {
        let misfit = invalid!("singular vectors of {rows} and {columns} values don't fit {shape:?}");
        return Err(misfit.at_tensor(values.name()));
    }
    let inputs = [values, u, v].into_iter().map(|input| input.cast(DType::F32).map(Input::Streamed));
    let formula = BySingularValue { rows, columns, runs, singular_value: OnceBox::new() };
    Tensor::computed(formula, inputs.collect::<Result<_>>()?, DType::F32, &shape)
}

struct BySingularValue {
    rows: usize,
    columns: usize,
    /// For each axis that could be the rows', how many neighbouring values are in one row.
    runs: Vec<usize>,
    singular_value: OnceBox<f32>,
}

impl BySingularValue {
    const U: usize = 1;
    const V: usize = 2;

    fn find_singular_value(&self, inputs: &mut Inputs<'_>) -> Result<f32> {
        let u = inputs.get::<f32>(Self::U, 0..self.rows)?;
        let v = inputs.get::<f32>(Self::V, 0..self.columns)?;
        let mut products = vec![0.0; self.runs.len()];
        for_each_block(inputs, self.rows * self.columns, |first, block| {
            for (product, &run) in products.iter_mut().zip(&self.runs) {
                for part in row_parts(first, block, run) {
                    let (row, column) = (part.row % self.rows, part.row / self.rows * run + part.columns.start);
                    let terms = part.values.iter().zip(&v[column..]).map(|(&w, &v)| f64::from(w) * f64::from(v));
                    *product += f64::from(u[row]) * terms.sum::<f64>();
                }
            }
        })?;
        Ok(products.into_iter().max_by(|a: &f64, b| a.abs().total_cmp(&b.abs())).unwrap_or(1.0) as f32)
    }
}

impl Formula for BySingularValue {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f32]) -> Result<()> {
        let divisor = *self.singular_value.get_or_try_init(|| self.find_singular_value(inputs).map(Box::new))?;
        inputs.read(VALUES, first, output)?;
        output.iter_mut().for_each(|value| *value /= divisor);
        Ok(())
    }
}
