//! What is known of how tensors are laid out, beyond their checkpoint's convention, as our metadata carries it.

use alloc::{string::String, vec::Vec};
use core::ops::Not;

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{IndexMap, RotaryRows},
    tensor::{Assurance, AxisOrder, Layout, NormScale, Orientation, Tensor},
};

use crate::Contents;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Layouts {
    /// The linear weights that were saved as `[in, out]`, as a Burn layer in row layout has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    in_out: Vec<String>,
    /// The linear weights that were saved as `[out, in]`, as a Burn layer in column layout has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    out_in: Vec<String>,
    /// The matrices that a rule transposed, or stated the layout of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    orders: Vec<OrderGroup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rotary: Vec<RotaryGroup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    meanings: Vec<MeaningGroup>,
}

#[derive(Serialize, Deserialize)]
struct MeaningGroup {
    #[serde(flatten)]
    meaning: Meaning,
    tensors: Vec<String>,
}

/// What a tensor's writer declared of its values.
#[derive(Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Meaning {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    norm: Option<NormScale>,
    #[serde(default, skip_serializing_if = "Not::not")]
    may_be_converted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    written_as: Option<String>,
}

impl Meaning {
    fn of(tensor: &Tensor) -> Self {
        let (norm, may_be_converted) = (tensor.layout.norm(), tensor.layout.may_be_converted());
        let is_declared = norm.is_some() || may_be_converted || tensor.layout.rotary().is_some();
        let written_as = match tensor.layout.assurance() {
            Assurance::WrittenAs(word) => Some(&**word),
            // What a rule stated holds for the model whose names the tensor has now, and not for the next.
            Assurance::Stated => Some(tensor.layer_word()),
            Assurance::None => None,
        };
        Self { norm, may_be_converted, written_as: written_as.filter(|_| is_declared).map(String::from) }
    }

    fn restore(&self, layout: &mut Layout) {
        layout.set_norm(self.norm);
        if self.may_be_converted {
            layout.set_may_be_converted();
        }
        if let Some(word) = &self.written_as {
            layout.set_assurance(Assurance::WrittenAs(word.as_str().into()));
        }
    }
}

#[derive(Serialize, Deserialize)]
struct OrderGroup {
    order: AxisOrder,
    tensors: Vec<String>,
}

/// Tensors whose rotary rows lie alike.
#[derive(Serialize, Deserialize)]
struct RotaryGroup {
    rows: RotaryRows,
    tensors: Vec<String>,
}

impl Layouts {
    pub(crate) fn of(checkpoint: &Contents) -> Self {
        let mut by_order: IndexMap<AxisOrder, Vec<String>> = IndexMap::default();
        let mut by_rows: IndexMap<RotaryRows, Vec<String>> = IndexMap::default();
        let mut by_meaning: IndexMap<Meaning, Vec<String>> = IndexMap::default();
        for tensor in checkpoint.tensors() {
            let meaning = Meaning::of(tensor);
            if meaning != Meaning::default() {
                by_meaning.entry(meaning).or_default().push(tensor.name().into());
            }
            if tensor.shape.len() == 2 && tensor.layout.order() != AxisOrder::Unstated {
                by_order.entry(tensor.layout.order()).or_default().push(tensor.name().into());
            }
            if let Some(rows) = tensor.layout.rotary() {
                by_rows.entry(rows).or_default().push(tensor.name().into());
            }
        }
        Self {
            in_out: by_order.shift_remove(&AxisOrder::Saved(Orientation::InOut)).unwrap_or_default(),
            out_in: by_order.shift_remove(&AxisOrder::Saved(Orientation::OutIn)).unwrap_or_default(),
            orders: by_order.into_iter().map(|(order, tensors)| OrderGroup { order, tensors }).collect(),
            rotary: by_rows.into_iter().map(|(rows, tensors)| RotaryGroup { rows, tensors }).collect(),
            meanings: by_meaning.into_iter().map(|(meaning, tensors)| MeaningGroup { meaning, tensors }).collect(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_out.is_empty()
            && self.out_in.is_empty()
            && self.orders.is_empty()
            && self.rotary.is_empty()
            && self.meanings.is_empty()
    }

    /// Whether a reader of version 1 would misread these, or fail to parse them.
    pub(super) fn need_version_2(&self) -> bool {
        !self.orders.is_empty()
            || self.rotary.iter().any(|group| matches!(group.rows, RotaryRows::Interleaved(_) | RotaryRows::Ordered(_)))
    }

    /// Gives the tensors of `checkpoint` their layouts. What doesn't fit a tensor is not believed.
    pub(super) fn restore(self, checkpoint: &mut Contents) {
        let saved = [(Orientation::InOut, self.in_out), (Orientation::OutIn, self.out_in)]
            .map(|(orientation, tensors)| OrderGroup { order: AxisOrder::Saved(orientation), tensors });
        for OrderGroup { order, tensors } in saved.into_iter().chain(self.orders) {
            for name in tensors {
                if let Some(matrix) = checkpoint.get_mut(&name).filter(|tensor| tensor.shape.len() == 2) {
                    matrix.layout.set_order(order);
                }
            }
        }
        for MeaningGroup { meaning, tensors } in self.meanings {
            for name in tensors {
                if let Some(tensor) = checkpoint.get_mut(&name) {
                    meaning.restore(&mut tensor.layout);
                }
            }
        }
        for RotaryGroup { rows, tensors } in self.rotary {
            for name in tensors {
                if let Some(tensor) = checkpoint.get_mut(&name) {
                    tensor.layout.set_rotary(rows.fitted_to(&tensor.shape));
                }
            }
        }
    }
}
