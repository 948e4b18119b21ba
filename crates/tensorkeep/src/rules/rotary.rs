//! The rule `rotary`, which reorders the rows that make queries and keys for a rotary position encoding.

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Result, Rotary, RotaryOrder, invalid},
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
    let mut reordered = tensor.reorder_rotary_rows(rotary)?;
    // A norm of queries has a scale too, which is still in question.
    if tensor.layout.norm().is_none() {
        reordered.layout.set_assurance(Assurance::Stated);
    }
    Ok(reordered)
}
