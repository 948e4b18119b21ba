//! A model's own record as either convention has it. PyTorch's is the planner's aliases, followed backwards.

use alloc::{vec, vec::Vec};

use tensorkeep_core::{
    base::{Convention, Error, ErrorKind, IndexMap, Result, RotaryOrder, RotaryRows, unsupported},
    tensor::{AxisOrder, Tensor},
};

use crate::{
    checkpoint::Checkpoint,
    load::{Orientation, Slot, meaning::may_make_queries},
};

/// A model's `record`, which has a tensor under each slot's path, as a checkpoint of Burn's convention.
///
/// The tensors stay as they are. A save records which way round each linear weight is, so that a square one loads
/// rightly into a layer of either layout.
pub fn to_burn(record: &Checkpoint, slots: &[Slot]) -> Checkpoint {
    let mut checkpoint = record.clone();
    checkpoint.contents.convention = Some(Convention::Burn);
    for slot in slots {
        if let (Some(orientation), Some(weight)) = (slot.orientation, checkpoint.contents.get_mut(&slot.path)) {
            weight.layout.set_order(AxisOrder::Saved(orientation));
        }
    }
    checkpoint
}

/// A model's `record`, which has a tensor under each slot's path, with the names and layouts that PyTorch would have.
///
/// Each tensor takes its slot's first alias, linear weights become `[out, in]`, and parts are joined. Nothing is read.
pub fn to_pytorch(record: &Checkpoint, slots: &[Slot]) -> Result<Checkpoint> {
    let mut parts_by_name: IndexMap<&str, Vec<Option<Tensor>>> = IndexMap::default();
    for slot in slots {
        let mut tensor = record.tensor(&slot.path)?.clone();
        if slot.orientation == Some(Orientation::InOut) {
            tensor = tensor.permute(&[1, 0])?;
        }
        // The convention now says all that there is to say of its axes.
        tensor.layout.set_order(AxisOrder::Unstated);
        let alias = slot.aliases.first();
        let name = alias.map_or(&slot.path, |alias| &alias.name);
        let (index, count) = alias.and_then(|alias| alias.part).unwrap_or((0, 1));
        match parts_by_name.entry(name).or_insert_with(|| vec![None; count]).get_mut(index) {
            Some(vacant @ None) => *vacant = Some(tensor),
            _ => return Err(Error::from(ErrorKind::DuplicateName).at_tensor(name)),
        }
    }

    let mut checkpoint = record.emptied();
    checkpoint.contents.convention = Some(Convention::PyTorch);
    for (name, parts) in parts_by_name {
        let parts: Option<Vec<_>> = parts.into_iter().collect();
        match &parts
            .ok_or_else(|| unsupported!("the model lacks a parameter that PyTorch's layer has").at_tensor(name))?[..]
        {
            [whole] => checkpoint.insert(name, whole.clone())?,
            parts => checkpoint.insert(name, Tensor::join(parts, 0)?)?,
        }
    }
    Ok(checkpoint)
}

/// Records on a model's `export` in which order its rotary encoding has the rows of queries, so that a load can tell.
pub fn note_rotary_order(export: &mut Checkpoint, order: RotaryOrder) {
    for tensor in export.contents.tensors_mut().iter_mut().filter(|tensor| may_make_queries(tensor.name())) {
        tensor.layout.set_rotary(RotaryRows::Ordered(order));
    }
}
