//! A model's own record under PyTorch's names and layouts: the planner's aliases, followed backwards.

use alloc::{vec, vec::Vec};

use hashbrown::HashMap;

use crate::{
    base::{Convention, Result, unsupported},
    checkpoint::Checkpoint,
    load::{Orientation, Slot},
    tensor::Tensor,
};

/// `record` has a tensor under the path of each slot.
pub fn to_pytorch(record: &Checkpoint, slots: &[Slot]) -> Result<Checkpoint> {
    let mut fused: Vec<(&str, Vec<Option<Tensor>>)> = Vec::new();
    let mut places = HashMap::new();
    for slot in slots {
        let tensor = record.tensor(&slot.path)?.clone();
        let tensor = if slot.orientation == Some(Orientation::InOut) { tensor.permute(&[1, 0])? } else { tensor };
        let (name, part) = slot.names().take(2).last().unwrap_or((&slot.path, None));
        let (index, count) = part.unwrap_or((0, 1));
        let place = if part.is_some() { *places.entry(name).or_insert(fused.len()) } else { fused.len() };
        fused.resize_with(fused.len().max(place + 1), || (name, vec![None; count]));
        fused[place].1[index] = Some(tensor);
    }

    let mut checkpoint = record.emptied();
    checkpoint.convention = Some(Convention::PyTorch);
    for (name, parts) in fused {
        let parts: Option<Vec<_>> = parts.into_iter().collect();
        match &parts.ok_or_else(|| unsupported!("the model lacks a part that PyTorch's layer has").at_tensor(name))?[..]
        {
            [whole] => checkpoint.insert(name, whole.clone())?,
            parts => checkpoint.insert(name, Tensor::join(parts, 0)?)?,
        }
    }
    Ok(checkpoint)
}
