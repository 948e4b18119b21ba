//! The rules that move runs of rows: gates into another order, and fused projections between heads and parts.

use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Axes, Result, invalid},
    tensor::Tensor,
};

use super::Pattern;

/// Rows that belong to `heads` heads, each of which has a run for each of `parts`, of that relative length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Heads {
    pub(crate) matching: Pattern,
    pub(crate) axis: usize,
    pub(crate) heads: usize,
    pub(crate) parts: Vec<usize>,
}

impl Heads {
    /// How many units of rows all the heads have together.
    pub(super) fn units(&self) -> Result<usize> {
        let sum = self.parts.iter().try_fold(0usize, |sum, &part| sum.checked_add(part));
        let units = sum.and_then(|sum| sum.checked_mul(self.heads)).filter(|&units| units > 0);
        units.ok_or_else(|| invalid!("it needs at least one head and one part"))
    }

    /// From each head's parts together, to each part's heads together.
    pub(super) fn gather(&self, tensor: &Tensor) -> Result<Tensor> {
        let unit = unit_len(tensor, self.axis, self.units()?)?;
        let by_head = self.with_axis_of_heads(tensor.clone())?;
        let flat = |part: Tensor| {
            let mut shape = tensor.shape.clone();
            shape[self.axis] = self.heads * part.shape[self.axis + 1];
            part.reshape(shape)
        };
        let parts = self.cut(&by_head, self.axis + 1, unit).map(|part| flat(part?)).collect::<Result<Vec<_>>>()?;
        let layout = tensor.layout.regrouped(self.axis, true);
        Ok(Tensor { body: Tensor::join(&parts, self.axis)?.body, layout, ..tensor.clone() })
    }

    /// The other way.
    pub(super) fn interleave(&self, tensor: &Tensor) -> Result<Tensor> {
        let unit = unit_len(tensor, self.axis, self.units()?)?;
        let parts = self.cut(tensor, self.axis, unit * self.heads).map(|part| self.with_axis_of_heads(part?));
        let by_head = Tensor::join(&parts.collect::<Result<Vec<_>>>()?, self.axis + 1)?;
        let layout = tensor.layout.regrouped(self.axis, false);
        Ok(Tensor { body: by_head.reshape(tensor.shape.clone())?.body, layout, ..tensor.clone() })
    }

    fn with_axis_of_heads(&self, tensor: Tensor) -> Result<Tensor> {
        let (before, after) = (&tensor.shape[..self.axis], &tensor.shape[self.axis + 1..]);
        let shape: Axes<usize> = [before, &[self.heads, tensor.shape[self.axis] / self.heads], after].concat().into();
        tensor.reshape(shape)
    }

    fn cut(&self, tensor: &Tensor, axis: usize, unit: usize) -> impl Iterator<Item = Result<Tensor>> {
        self.parts.iter().scan(0, move |end, part| {
            let start = core::mem::replace(end, *end + part * unit);
            Some(tensor.slice(axis, start..*end))
        })
    }
}

/// As the arguments of its call.
impl fmt::Display for Heads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, {}, {:?}", self.matching, self.axis, self.heads, self.parts)
    }
}

pub(super) fn check_order(order: &[usize]) -> Result<()> {
    if order.is_empty() || !(0..order.len()).all(|part| order.contains(&part)) {
        return Err(invalid!("{order:?} is not a permutation of the parts, which count from 0"));
    }
    Ok(())
}

/// Part `i` of the result is part `order[i]` of as many equal ones along `axis`.
pub(super) fn reorder(tensor: &Tensor, axis: usize, order: &[usize]) -> Result<Tensor> {
    let len = unit_len(tensor, axis, order.len())?;
    let parts = order.iter().map(|&part| tensor.slice(axis, part * len..(part + 1) * len));
    let joined = Tensor::join(&parts.collect::<Result<Vec<_>>>()?, axis)?;
    Ok(Tensor { body: joined.body, layout: tensor.layout.rearranged(), ..tensor.clone() })
}

fn unit_len(tensor: &Tensor, axis: usize, units: usize) -> Result<usize> {
    let len = tensor.axis_len(axis)?;
    if !len.is_multiple_of(units) {
        return Err(invalid!("axis {axis} of {:?} doesn't divide by {units}", tensor.shape).at_tensor(&tensor.name));
    }
    Ok(len / units)
}
