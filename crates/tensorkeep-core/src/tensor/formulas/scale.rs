//! Values that are scaled, and perhaps shifted, in rectangular groups.

use std::{borrow::Cow, ops::Range};

use super::rows::{RowPart, row_parts, rows_touched};
use crate::{
    base::{DType, Result, malformed},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
        kernels,
    },
};

const CODES: usize = 0;
const SCALES: usize = 1;

/// `(code - zero) * scale + bias`, where each group of codes has its own scale, zero and bias.
///
/// The last two axes are a matrix, and any before them count such matrices.
pub struct Scaling {
    scales: Tensor,
    /// The rows and columns of a group. Those at the matrix's edges may have fewer.
    group: [usize; 2],
    divides: bool,
    zeros: Option<Tensor>,
    biases: Option<Tensor>,
    group_of_column: Option<Tensor>,
}

impl Scaling {
    /// `scales` has a value for each group, in row-major order.
    pub fn new(scales: Tensor, group: [usize; 2]) -> Self {
        Self { scales, group, divides: false, zeros: None, biases: None, group_of_column: None }
    }

    /// One scale for a whole matrix.
    pub fn uniform(scale: Tensor) -> Self {
        Self::new(scale, [usize::MAX; 2])
    }

    /// Divides by the scales instead.
    pub fn dividing(self) -> Self {
        Self { divides: true, ..self }
    }

    pub fn zeros(self, zeros: Option<Tensor>) -> Self {
        Self { zeros, ..self }
    }

    pub fn biases(self, biases: Option<Tensor>) -> Self {
        Self { biases, ..self }
    }

    /// Says which group each column is in, where a group's columns are not neighbours.
    pub fn group_of_column(self, group_of_column: Option<Tensor>) -> Self {
        Self { group_of_column, ..self }
    }

    /// The `F32` tensor that `codes` stand for.
    pub fn apply(self, codes: Tensor) -> Result<Tensor> {
        let shape = codes.shape().to_vec();
        let (matrices, rows, columns) = match shape[..] {
            [] => (1, 1, 1),
            [columns] => (1, 1, columns),
            [ref outer @ .., rows, columns] => (outer.iter().product(), rows, columns),
        };
        if self.group.contains(&0) {
            return Err(malformed!("its groups have no values").at_tensor(codes.name()));
        }
        let grid = [rows.div_ceil(self.group[0]), columns.div_ceil(self.group[1])];
        let mut inputs = vec![Input::Streamed(codes.cast(DType::F32)?)];
        let mut add_input = |tensor: Tensor, count: usize, dtype: DType| {
            if tensor.element_count() != count {
                let misfit =
                    malformed!("it has {} values, and a weight of {shape:?} needs {count}", tensor.element_count());
                return Err(misfit.at_tensor(tensor.name()));
            }
            inputs.push(Input::side(tensor.cast(dtype)?));
            Ok(inputs.len() - 1)
        };

        let groups = matrices * grid[0] * grid[1];
        add_input(self.scales, groups, DType::F32)?;
        let formula = Scaled {
            zeros: self.zeros.map(|zeros| add_input(zeros, groups, DType::F32)).transpose()?,
            biases: self.biases.map(|biases| add_input(biases, groups, DType::F32)).transpose()?,
            group_of_column: self.group_of_column.map(|order| add_input(order, columns, DType::I32)).transpose()?,
            matrix: [rows, columns],
            group: self.group,
            grid,
            divides: self.divides,
        };
        Tensor::computed(formula, inputs, DType::F32, &shape)
    }
}

/// The optional inputs are given by their places.
struct Scaled {
    matrix: [usize; 2],
    group: [usize; 2],
    /// How many groups a matrix has, down and across.
    grid: [usize; 2],
    divides: bool,
    zeros: Option<usize>,
    biases: Option<usize>,
    group_of_column: Option<usize>,
}

/// The numbers of the groups that a block touches.
struct Groups<'a> {
    first: usize,
    scales: Cow<'a, [f32]>,
    zeros: Option<Cow<'a, [f32]>>,
    biases: Option<Cow<'a, [f32]>>,
}

impl Scaled {
    /// The group at the start of a row, where rows are counted through all the matrices.
    fn first_group_of(&self, row: usize) -> usize {
        let (matrix, row) = (row / self.matrix[0], row % self.matrix[0]);
        (matrix * self.grid[0] + row / self.group[0]) * self.grid[1]
    }

    fn groups_touched(&self, first: usize, len: usize) -> Range<usize> {
        let columns = self.matrix[1];
        let rows = rows_touched(first, len, columns);
        let start = self.first_group_of(rows.start);
        // One row can be a whole tensor, so it takes only the groups that it needs.
        if rows.len() == 1 && self.group_of_column.is_none() {
            let column = first % columns;
            return start + column / self.group[1]..start + (column + len).div_ceil(self.group[1]);
        }
        start..self.first_group_of(rows.end - 1) + self.grid[1]
    }

    /// The arithmetic for a group's values.
    #[inline(always)]
    fn scale(&self, groups: &Groups<'_>, group: usize, values: &mut [f32]) {
        let index = group - groups.first;
        let scale = groups.scales[index];
        let zero = groups.zeros.as_ref().map_or(0.0, |zeros| zeros[index]);
        // Adding -0.0 changes no value, not even -0.0.
        let bias = groups.biases.as_ref().map_or(-0.0, |biases| biases[index]);
        if self.divides {
            values.iter_mut().for_each(|value| *value = (*value - zero) / scale + bias);
        } else {
            values.iter_mut().for_each(|value| *value = (*value - zero) * scale + bias);
        }
    }

    #[inline(always)]
    fn scale_neighbours(&self, groups: &Groups<'_>, part: RowPart<'_>) {
        let (group_len, start) = (self.group[1], part.columns.start);
        let first_group = self.first_group_of(part.row) + start / group_len;
        let (head, rest) = part.values.split_at_mut(part.columns.len().min(group_len - start % group_len));
        self.scale(groups, first_group, head);
        for (values, group) in rest.chunks_mut(group_len).zip(first_group + 1..) {
            self.scale(groups, group, values);
        }
    }

    fn scale_scattered(&self, groups: &Groups<'_>, group_of_column: &[u32], part: RowPart<'_>) {
        let first_group = self.first_group_of(part.row);
        for (value, &group) in part.values.iter_mut().zip(&group_of_column[part.columns]) {
            self.scale(groups, first_group + group as usize, std::slice::from_mut(value));
        }
    }

    /// Which group each column is in, unless that is simply the order that they come in.
    fn scattering<'a>(&self, inputs: &mut Inputs<'a>) -> Result<Option<Cow<'a, [u32]>>> {
        let Some(input) = self.group_of_column else { return Ok(None) };
        let group_of_column = inputs.get::<u32>(input, 0..self.matrix[1])?;
        let mut in_order = group_of_column.chunks(self.group[1]).zip(0..);
        if in_order.all(|(columns, group)| columns.iter().all(|&stated| stated == group)) {
            return Ok(None);
        }
        match group_of_column.iter().find(|&&group| group as usize >= self.grid[1]) {
            Some(&group) => Err(malformed!("a column is in group {}, but there are {}", group as i32, self.grid[1])),
            None => Ok(Some(group_of_column)),
        }
    }
}

impl Formula for Scaled {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f32]) -> Result<()> {
        inputs.read(CODES, first, output)?;
        let touched = self.groups_touched(first, output.len());
        let groups = Groups {
            first: touched.start,
            scales: inputs.get(SCALES, touched.clone())?,
            zeros: self.zeros.map(|zeros| inputs.get(zeros, touched.clone())).transpose()?,
            biases: self.biases.map(|biases| inputs.get(biases, touched)).transpose()?,
        };
        let parts = row_parts(first, output, self.matrix[1]);
        match self.scattering(inputs)? {
            Some(group_of_column) => parts.for_each(|part| self.scale_scattered(&groups, &group_of_column, part)),
            None => kernels::vectorized(
                #[inline(always)]
                || {
                    for part in parts {
                        self.scale_neighbours(&groups, part);
                    }
                },
            ),
        }
        Ok(())
    }
}
