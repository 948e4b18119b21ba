//! Finding each parameter's tensor: under its path, under an alias, as a part of a fused tensor, or through a tie.

use alloc::vec::Vec;

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::tensor::{AxisOrder, Orientation, Tensor};

use crate::{
    checkpoint::Checkpoint,
    load::{LayerKind, Slot},
};

/// What a checkpoint has for a model's parameters, whether or not it fits them.
pub(super) struct Lookup<'a> {
    /// For each parameter, its tensor.
    pub(super) tensors: Vec<Option<Tensor>>,
    /// For each tensor that was found, how many of its parts no parameter has taken. Most have one part.
    parts_left: HashMap<&'a str, usize>,
}

impl<'a> Lookup<'a> {
    pub(super) fn new(checkpoint: &Checkpoint, slots: &'a [Slot]) -> Self {
        let paths: HashSet<&str> = slots.iter().map(|slot| slot.path.as_str()).collect();
        let mut lookup = Self { tensors: Vec::with_capacity(slots.len()), parts_left: HashMap::new() };
        for slot in slots {
            let tensor = lookup.take(checkpoint, slot, &paths);
            lookup.tensors.push(tensor);
        }
        lookup.add_tied_outputs(slots);
        lookup
    }

    /// Whether the parameters have taken all of the tensor of this name.
    pub(super) fn is_used(&self, name: &str) -> bool {
        self.parts_left.get(name) == Some(&0)
    }

    /// The tensor under the first of the parameter's names that the checkpoint has.
    fn take(&mut self, checkpoint: &Checkpoint, slot: &'a Slot, paths: &HashSet<&str>) -> Option<Tensor> {
        for (name, part) in slot.names() {
            // An alias never takes a tensor that is another parameter's by its own path.
            if name != slot.path && paths.contains(name) {
                continue;
            }
            let Some(tensor) = checkpoint.get(name) else { continue };

            let part_count = part.map_or(1, |(_, count)| count);
            let left = self.parts_left.entry(name).or_insert(part_count);
            *left = left.saturating_sub(1);
            return Some(match part {
                Some((index, count)) => part_of(tensor, index, count),
                None => tensor.clone(),
            });
        }
        None
    }

    /// Files often leave out an output layer that is tied to an embedding. The model shows the tie by their one id.
    fn add_tied_outputs(&mut self, slots: &[Slot]) {
        let mut tables = HashMap::new();
        for (slot, tensor) in slots.iter().zip(&self.tensors) {
            if let (LayerKind::Embedding, Some(id), Some(table)) = (slot.layer, slot.id, tensor) {
                tables.insert(id, table.clone());
            }
        }
        for (slot, tensor) in slots.iter().zip(&mut self.tensors) {
            let is_missing_linear = slot.orientation.is_some() && tensor.is_none();
            if is_missing_linear && let Some(table) = slot.id.and_then(|id| tables.get(&id)) {
                *tensor = Some(as_out_in(table.clone()));
            }
        }
    }
}

/// Part `index` of `count` equal ones along the first axis.
///
/// A tensor that doesn't divide so is passed on whole, to be reported as the wrong shape.
fn part_of(fused: &Tensor, index: usize, count: usize) -> Tensor {
    let mut part = fused.clone();
    if let Some(&rows) = fused.shape.first()
        && rows.is_multiple_of(count)
    {
        let len = rows / count;
        part = fused.slice(0, index * len..(index + 1) * len).unwrap_or(part);
    }
    part.id = None;
    if fused.layout.order() == AxisOrder::Unstated { as_out_in(part) } else { part }
}

/// An embedding, and each of PyTorch's fused tensors, is `[out, in]` under any convention.
fn as_out_in(mut tensor: Tensor) -> Tensor {
    tensor.layout.set_order(AxisOrder::Saved(Orientation::OutIn));
    tensor
}
