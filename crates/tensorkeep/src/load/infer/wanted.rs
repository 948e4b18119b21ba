//! The model's side, as tensors that a checkpoint of this kind would have.

use alloc::vec::Vec;

use hashbrown::HashSet;

use crate::{
    checkpoint::Checkpoint,
    load::{
        LayerKind, Orientation, Slot,
        names::{leaf, numbered, parent},
    },
};

pub(super) struct Wanted<'a> {
    pub(super) name: &'a str,
    /// PyTorch's number for its norm, which is the one to trust: Burn's numbers don't always follow their order.
    pub(super) renumbered: Option<u64>,
    pub(super) shape: Vec<usize>,
    pub(super) slot: &'a Slot,
}

impl Wanted<'_> {
    /// Whether a rule would have to turn a matrix for it. The planner turns those that have an orientation.
    pub(super) fn needs_turning_by_rule(&self) -> bool {
        self.shape.len() == 2
            && self.slot.orientation.is_none()
            && matches!(self.slot.layer, LayerKind::Linear | LayerKind::Other)
    }

    pub(super) fn may_turn(&self) -> bool {
        self.slot.orientation.is_some() || self.needs_turning_by_rule()
    }

    pub(super) fn fits(&self, shape: &[usize]) -> bool {
        self.shape == shape || (self.may_turn() && self.shape.iter().rev().eq(shape))
    }
}

/// Each parameter goes by the name that the checkpoint has, or else by one whose last segment it uses.
pub(super) fn wanted<'a>(checkpoint: &Checkpoint, slots: &'a [Slot]) -> Vec<Wanted<'a>> {
    let leaves: HashSet<&str> = checkpoint.tensors().iter().map(|tensor| leaf(tensor.name())).collect();
    let mut seen = HashSet::new();
    let describe = |slot: &'a Slot| {
        let present = slot.names().find(|(name, _)| checkpoint.contains(name));
        // The last aliases are the closest to the model's own path.
        let familiar = || slot.aliases.iter().rev().map(|alias| (alias.name.as_str(), alias.part));
        let is_used = |name: &str| leaves.contains(leaf(name));
        let fused = || familiar().find(|(name, part)| part.is_some() && is_used(name));
        let plain = || slot.names().take(1).chain(familiar()).find(|(name, _)| is_used(name));
        let (name, part) = present.or_else(fused).or_else(plain).unwrap_or((&slot.path, None));
        let mut shape = slot.shape_in(Orientation::OutIn);
        shape.iter_mut().take(1).for_each(|len| *len *= part.map_or(1, |(_, count)| count));
        seen.insert(name).then_some(Wanted { name, renumbered: pytorch_number(slot), shape, slot })
    };
    slots.iter().filter_map(describe).collect()
}

fn pytorch_number(slot: &Slot) -> Option<u64> {
    let pytorch_layer = leaf(parent(&slot.aliases.first()?.name));
    let is_renamed_norm = slot.layer == LayerKind::Norm && pytorch_layer != leaf(parent(&slot.path));
    numbered(pytorch_layer).map(|(_, number)| number).filter(|_| is_renamed_norm)
}
