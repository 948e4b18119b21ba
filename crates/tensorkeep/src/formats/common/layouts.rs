//! What is known of how tensors are laid out, beyond their checkpoint's convention, as our metadata carries it.

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::{
    base::{IndexMap, RotaryRows},
    checkpoint::Checkpoint,
};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Layouts {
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
        Self { rotary: groups.into_iter().map(|(rows, tensors)| RotaryGroup { rows, tensors }).collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rotary.is_empty()
    }

    /// Marks the tensors of `checkpoint`. What doesn't fit a tensor is not believed.
    pub(super) fn restore(self, checkpoint: &mut Checkpoint) {
        for RotaryGroup { rows, tensors } in self.rotary {
            for name in tensors {
                if let Some(tensor) = checkpoint.get_mut(&name) {
                    tensor.rotary = Some(rows.fitted_to(&tensor.shape).into());
                }
            }
        }
    }
}
