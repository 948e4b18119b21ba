//! The two thin matrices whose product is nearest to a given one: a truncated SVD, by randomized subspace iteration.
//!
//! Unlike the rest of this folder it reads at once, and holds the whole matrix.

use std::iter;

use crate::{
    base::{DType, Result, Watch, invalid, memory},
    tensor::{Tensor, TensorData, kernels},
};

/// The directions that are followed beyond the rank, so that the last of those that are kept come out right too.
const OVERSAMPLING: usize = 8;
const ITERATIONS: usize = 4;
/// Jacobi's method converges quadratically, and takes under ten.
const MOST_SWEEPS: usize = 30;

/// A matrix as nearly `left * right`. The two are `F32`, and share each singular value equally.
pub struct Factorization {
    pub left: TensorData,
    pub right: TensorData,
    /// The Frobenius norm of what the product misses, over that of the matrix.
    pub error: f64,
}

/// All of the axes of `tensor` but the first count as its columns. Any rank beyond its shorter side is filled with zeros.
pub fn factorize(tensor: &Tensor, rank: usize) -> Result<Factorization> {
    let rows = tensor.axis_len(0)?;
    let columns = tensor.element_count().checked_div(rows).unwrap_or(0);
    let mut matrix = Matrix { values: memory::zeroed(tensor.element_count())?, columns };
    tensor.clone().cast(DType::F32)?.read_into(bytemuck::cast_slice_mut(&mut matrix.values))?;
    let size = norm(&matrix.values);
    if rank == 0 || columns == 0 || !size.is_finite() {
        return Err(invalid!("only finite values can be factorized, at a rank of 1 or more").at_tensor(tensor.name()));
    }

    // The rows of `basis` come to span the matrix's strongest outputs, and `basis * matrix` is `projected`.
    let mut projected = Matrix::noise((rank + OVERSAMPLING).min(rows).min(columns), columns);
    let mut basis = Matrix { values: Vec::new(), columns: rows };
    for _ in 0..ITERATIONS {
        Watch::current().check()?;
        basis = matrix.times(&projected.orthonormal().transposed()).transposed().orthonormal();
        projected = basis.times(&matrix);
    }
    let strongest = strongest_combinations(&projected, rank);
    let (mut left, mut right) = (strongest.times(&basis), strongest.times(&projected));
    for (output, input) in left.values.chunks_mut(rows).zip(right.values.chunks_mut(columns)) {
        let root = norm(input).sqrt();
        scale(output, root);
        scale(input, if root > 0.0 { root.recip() } else { 0.0 });
    }

    let left = left.transposed();
    kernels::add_product(&mut matrix.values, -1.0, &left.values, &right.values, rank, 0..columns);
    Ok(Factorization {
        left: TensorData::from_vec(left.values, [rows, rank])?,
        right: TensorData::from_vec(right.values, [rank, columns])?,
        error: if size > 0.0 { norm(&matrix.values) / size } else { 0.0 },
    })
}

/// The first `count` left singular vectors of `matrix`, as rows: by Jacobi's method, the eigenvectors of its Gram matrix.
fn strongest_combinations(matrix: &Matrix, count: usize) -> Matrix {
    let rows: Vec<_> = matrix.rows().collect();
    let len = rows.len();
    let mut gram: Vec<f64> = rows.iter().flat_map(|a| rows.iter().map(|b| dot(a, b))).collect();
    let mut vectors: Vec<f64> = (0..len * len).map(|place| f64::from(place / len == place % len)).collect();
    for _ in 0..MOST_SWEEPS {
        let mut is_diagonal = true;
        for (p, q) in (0..len).flat_map(|q| (0..q).map(move |p| (p, q))) {
            let (first, second, shared) = (gram[p * len + p], gram[q * len + q], gram[p * len + q]);
            if shared * shared <= 1e-20 * (first * second).abs() {
                continue;
            }
            is_diagonal = false;
            let (sin, cos) = ((2.0 * shared / (first - second)).atan() / 2.0).sin_cos();
            let rotate = |values: &mut [f64], i: usize, j: usize| {
                (values[i], values[j]) = (cos * values[i] + sin * values[j], cos * values[j] - sin * values[i]);
            };
            (0..len).for_each(|k| rotate(&mut gram, p * len + k, q * len + k));
            (0..len).for_each(|k| rotate(&mut gram, k * len + p, k * len + q));
            (0..len).for_each(|k| rotate(&mut vectors, p * len + k, q * len + k));
        }
        if is_diagonal {
            break;
        }
    }
    let mut order: Vec<usize> = (0..len).collect();
    order.sort_by(|&a, &b| gram[b * len + b].total_cmp(&gram[a * len + a]));
    let values = order.iter().flat_map(|&row| &vectors[row * len..][..len]).map(|&value| value as f32);
    Matrix { values: values.chain(iter::repeat(0.0)).take(count * len).collect(), columns: len }
}

/// Row-major, and with at least one column.
struct Matrix {
    values: Vec<f32>,
    columns: usize,
}

impl Matrix {
    /// The same on every run, so that the result is too.
    fn noise(rows: usize, columns: usize) -> Self {
        let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
        let states = iter::successors(next(&1), next).take(rows * columns);
        Self { values: states.map(|state| (state >> 32) as i32 as f32 / i32::MAX as f32).collect(), columns }
    }

    fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks(self.columns)
    }

    fn times(&self, other: &Self) -> Self {
        let mut values = vec![0.0; self.rows().len() * other.columns];
        kernels::add_product(&mut values, 1.0, &self.values, &other.values, self.columns, 0..other.columns);
        Self { values, columns: other.columns }
    }

    fn transposed(&self) -> Self {
        let values = (0..self.columns).flat_map(|column| self.rows().map(move |row| row[column])).collect();
        Self { values, columns: self.rows().len() }
    }

    /// By Gram-Schmidt, done twice so that rounding leaves no overlap. A row that adds no direction becomes zero.
    fn orthonormal(mut self) -> Self {
        for start in (0..self.values.len()).step_by(self.columns) {
            let (earlier, rest) = self.values.split_at_mut(start);
            let row = &mut rest[..self.columns];
            let before = norm(row);
            for other in earlier.chunks(self.columns).chain(earlier.chunks(self.columns)) {
                let overlap = dot(row, other) as f32;
                row.iter_mut().zip(other).for_each(|(value, other)| *value -= overlap * other);
            }
            let after = norm(row);
            scale(row, if after > before * f64::from(f32::EPSILON) { after.recip() } else { 0.0 });
        }
        self
    }
}

fn dot(first: &[f32], second: &[f32]) -> f64 {
    first.iter().zip(second).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn norm(values: &[f32]) -> f64 {
    dot(values, values).sqrt()
}

fn scale(values: &mut [f32], factor: f64) {
    values.iter_mut().for_each(|value| *value = (f64::from(*value) * factor) as f32);
}
