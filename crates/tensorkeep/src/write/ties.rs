//! Storing tied tensors once.

use hashbrown::HashMap;

use crate::{checkpoint::Checkpoint, error::Result, tensor::Tensor};

/// Elements compared at a time.
const BLOCK: usize = 1 << 20;

/// The checkpoint with only the first name of each tie, and the other names as its aliases.
pub(crate) fn dedupe(checkpoint: &Checkpoint) -> Result<Checkpoint> {
    let mut result = checkpoint.emptied();
    let mut first_with = HashMap::new();
    for tensor in checkpoint.tensors() {
        let first = tensor.identity().map_or(tensor, |identity| *first_with.entry(identity).or_insert(tensor));
        match first.name != tensor.name && first.id == tensor.id && same_values(first, tensor)? {
            true => result.aliases.push((tensor.name().into(), first.name().into())),
            false => result.push(tensor.clone())?,
        }
    }
    Ok(result)
}

/// A file's word that two tensors are copies is not enough to drop one of them.
fn same_values(a: &Tensor, b: &Tensor) -> Result<bool> {
    if a.exact_identity() == b.exact_identity() {
        return Ok(true);
    }
    let count = a.unpacked().element_count();
    let flat = |tensor: &Tensor| tensor.unpacked().clone().reshape([count].into());
    let (a, b) = (flat(a)?, flat(b)?);
    for block in (0..count).step_by(BLOCK).map(|start| start..count.min(start + BLOCK)) {
        if a.slice(0, block.clone())?.read()? != b.slice(0, block)?.read()? {
            return Ok(false);
        }
    }
    Ok(true)
}
