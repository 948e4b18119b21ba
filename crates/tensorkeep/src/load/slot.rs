//! A parameter, described for the planner.

use alloc::{string::String, vec::Vec};

use tensorkeep_core::{
    base::{DType, ParamId},
    tensor::{NormScale, Orientation},
};

use crate::load::LayerKind;

/// A parameter as it is stored, whatever framework it belongs to. Start from [`new`](Self::new), and set what you know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Slot {
    /// Its dotted path in the model.
    pub path: String,
    /// Its shape as stored.
    pub shape: Vec<usize>,
    /// Its element type as stored.
    pub dtype: DType,
    /// Whether it could hold another element type instead.
    pub holds: fn(DType) -> bool,
    /// Its id before the load.
    pub id: Option<ParamId>,
    /// The layer that it belongs to.
    pub layer: LayerKind,
    /// For a linear layer's weight, which way round it is stored. The planner then turns tensors to suit.
    pub orientation: Option<Orientation>,
    /// For the weight of a norm, what the norm multiplies by.
    pub norm: Option<NormScale>,
    /// Other names that it goes by, with PyTorch's own first.
    pub aliases: Vec<Alias>,
}

/// Another name for a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alias {
    /// The tensor's name.
    pub name: String,
    /// If the tensor is one of PyTorch's fused ones, which of how many equal parts along axis 0 is the parameter.
    pub part: Option<(usize, usize)>,
}

impl Slot {
    /// A parameter that goes by its path alone, and takes tensors as they are.
    pub fn new(path: impl Into<String>, dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self {
            path: path.into(),
            shape: shape.into(),
            dtype,
            holds: |_| true,
            id: None,
            layer: LayerKind::Other,
            orientation: None,
            norm: None,
            aliases: Vec::new(),
        }
    }

    /// Its own path and then its aliases, each with its part.
    pub(crate) fn names(&self) -> impl Iterator<Item = (&str, Option<(usize, usize)>)> {
        [(self.path.as_str(), None)]
            .into_iter()
            .chain(self.aliases.iter().map(|alias| (alias.name.as_str(), alias.part)))
    }

    /// The shape of a tensor in `orientation` that fits it.
    pub(crate) fn shape_in(&self, orientation: Orientation) -> Vec<usize> {
        match self.orientation.is_some_and(|own| own != orientation) {
            true => self.shape.iter().rev().copied().collect(),
            false => self.shape.clone(),
        }
    }
}

/// Whether a name is that of a counter or an index table which PyTorch saves and no other framework needs.
pub(crate) fn is_bookkeeping(name: &str) -> bool {
    matches!(name.rsplit('.').next(), Some("num_batches_tracked" | "position_ids"))
}
