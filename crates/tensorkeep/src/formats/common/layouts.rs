//! What is known of how tensors are laid out, beyond their checkpoint's convention, as our metadata carries it.

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::{
    base::{Convention, IndexMap, RotaryRows},
    checkpoint::Checkpoint,
    tensor::Mark,
};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Layouts {
    /// The linear weights that are `[in, out]`, as a Burn layer in row layout has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    in_out: Vec<String>,
    /// The linear weights that are `[out, in]`, as a Burn layer in column layout has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    out_in: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rotary: Vec<RotaryGroup>,
}

/// Tensors whose rotary rows lie alike.
#[derive(Serialize, Deserialize)]
struct RotaryGroup {
    rows: RotaryRows,
    tensors: Vec<String>,
}

impl Layouts {
    pub(super) fn of(checkpoint: &Checkpoint) -> Self {
        let mut groups: IndexMap<RotaryRows, Vec<String>> = IndexMap::default();
        for tensor in checkpoint.tensors() {
            if let Some(rows) = tensor.rotary.as_deref() {
                groups.entry(*rows).or_default().push(tensor.name().into());
            }
        }
        let saved_as = |convention| {
            let tensors = checkpoint.tensors().iter().filter(|tensor| tensor.mark == Mark::Saved(convention));
            tensors.map(|tensor| tensor.name().into()).collect()
        };
        Self {
            in_out: saved_as(Convention::Burn),
            out_in: saved_as(Convention::PyTorch),
            rotary: groups.into_iter().map(|(rows, tensors)| RotaryGroup { rows, tensors }).collect(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_out.is_empty() && self.out_in.is_empty() && self.rotary.is_empty()
    }

    /// Marks the tensors of `checkpoint`. What doesn't fit a tensor is not believed.
    pub(super) fn restore(self, checkpoint: &mut Checkpoint) {
        for (names, convention) in [(self.in_out, Convention::Burn), (self.out_in, Convention::PyTorch)] {
            for name in names {
                if let Some(matrix) = checkpoint.get_mut(&name).filter(|tensor| tensor.shape.len() == 2) {
                    matrix.mark = Mark::Saved(convention);
                }
            }
        }
        for RotaryGroup { rows, tensors } in self.rotary {
            for name in tensors {
                if let Some(tensor) = checkpoint.get_mut(&name) {
                    tensor.rotary = Some(rows.fitted_to(&tensor.shape).into());
                }
            }
        }
    }
}
