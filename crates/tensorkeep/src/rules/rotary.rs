//! The rule `rotary`, which reorders the rows that make queries and keys for a rotary position encoding.

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Result, Rotary, RotaryOrder, RotaryRows, invalid},
    tensor::{Assurance, Tensor},
};

use crate::rules::Pattern;

/// The rule as a rules file spells it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RotaryRule {
    pub(crate) matching: Pattern,
    to: RotaryOrder,
    head_size: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rotated: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    heads: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    axis: Option<usize>,
}

impl RotaryRule {
    pub(super) fn new(matching: Pattern, rotary: Rotary) -> Self {
        let Rotary { order, head_size, rotated, heads, axis } = rotary;
        Self { matching, to: order, head_size, rotated, heads, axis: Some(axis).filter(|&axis| axis != 0) }
    }

    pub(crate) fn rotary(&self) -> Rotary {
        let Self { to, head_size, rotated, heads, axis, .. } = *self;
        Rotary { order: to, head_size, rotated, heads, axis: axis.unwrap_or(0) }
    }

    /// Finds what is wrong whatever the tensors are.
    pub(super) fn check(&self) -> Result<()> {
        if (Rotary { heads: None, ..self.rotary() }).fits(self.head_size) {
            return Ok(());
        }
        Err(invalid!("the rotated rows of a head must be an even number, from 2 up to the head's size"))
    }
}

/// The tensor with the rows of its heads moved from the other order to that of `rotary`.
pub(super) fn reorder(tensor: &Tensor, rotary: Rotary) -> Result<Tensor> {
    let axis = rotary.axis;
    let len = tensor.axis_len(axis)?;
    if !rotary.fits(len) {
        let (shape, size) = (&tensor.shape, rotary.head_size);
        return Err(
            invalid!("axis {axis} of {shape:?} doesn't hold those heads of {size} rows").at_tensor(&tensor.name)
        );
    }
    let moved = if tensor.element_count() == 0 {
        tensor.clone()
    } else {
        change_start(tensor, axis, rotary.span(len), |heads| reorder_heads(&heads, rotary))?
    };
    let mut reordered = Tensor { body: moved.body, ..tensor.clone() };
    reordered.layout.set_rotary(RotaryRows::Known(rotary));
    // A norm of queries has a scale too, which is still in question.
    if tensor.layout.norm().is_none() {
        reordered.layout.set_assurance(Assurance::Stated);
    }
    Ok(reordered)
}

/// The axis of `rotary` must hold whole heads and nothing else.
fn reorder_heads(tensor: &Tensor, rotary: Rotary) -> Result<Tensor> {
    let before: usize = tensor.shape[..=rotary.axis].iter().product();
    let after: usize = tensor.shape[rotary.axis + 1..].iter().product();
    let (heads, rotated) = (before / rotary.head_size, rotary.rotated_rows());
    // The rotated rows are a grid of [half, pair] in one order and of [pair, half] in the other.
    let grid = match rotary.order {
        RotaryOrder::Pairs => [heads, 2, rotated / 2, after],
        RotaryOrder::Halves => [heads, rotated / 2, 2, after],
    };
    let by_head = tensor.clone().reshape([heads, rotary.head_size, after].into())?;
    let moved = change_start(&by_head, 1, rotated, |rows| {
        let shape = rows.shape.clone();
        rows.reshape(grid.into())?.permute(&[0, 2, 1, 3])?.reshape(shape)
    })?;
    moved.reshape(tensor.shape.clone())
}

/// The tensor with the first `len` entries of an axis changed, and the others as they were.
fn change_start(
    tensor: &Tensor,
    axis: usize,
    len: usize,
    change: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let end = tensor.axis_len(axis)?;
    if len == end {
        return change(tensor.clone());
    }
    Tensor::join(&[change(tensor.slice(axis, 0..len)?)?, tensor.slice(axis, len..end)?], axis)
}
