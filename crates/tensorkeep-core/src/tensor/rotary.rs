//! Moving the rows of attention heads from one rotary order to the other.

use super::Tensor;
use crate::base::{Result, Rotary, RotaryOrder, RotaryRows, invalid};

impl Tensor {
    /// The tensor with the rows of its heads moved from the other order to that of `rotary`.
    #[doc(hidden)]
    pub fn reorder_rotary_rows(&self, rotary: Rotary) -> Result<Self> {
        let axis = rotary.axis;
        let len = self.axis_len(axis)?;
        if !rotary.fits(len) {
            let (shape, size) = (&self.shape, rotary.head_size);
            return Err(invalid!("axis {axis} of {shape:?} can't be divided into those heads of {size} rows")
                .at_tensor(&self.name));
        }
        let moved = if self.element_count() == 0 {
            self.clone()
        } else {
            change_start(self, axis, rotary.span(len), |heads| reorder_heads(&heads, rotary))?
        };
        let mut reordered = Self { body: moved.body, ..self.clone() };
        reordered.layout.set_rotary(RotaryRows::Known(rotary));
        Ok(reordered)
    }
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
