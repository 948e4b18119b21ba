//! Storing tied tensors once.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::Result,
    tensor::{Tensor, read::same_bits},
};

use crate::Contents;

/// The checkpoint with only the first name of each tie, and the other names as its aliases.
pub fn dedupe(checkpoint: &Contents) -> Result<Contents> {
    let mut first_with = HashMap::new();
    dedupe_by(checkpoint, |tensor| {
        tensor.identity().map_or(tensor, |identity| *first_with.entry(identity).or_insert(tensor))
    })
}

/// The checkpoint without each tensor for which `stored_as` gives another. Its name becomes an alias of that one.
pub fn dedupe_by<'a>(
    checkpoint: &'a Contents,
    mut stored_as: impl FnMut(&'a Tensor) -> &'a Tensor,
) -> Result<Contents> {
    let mut result = checkpoint.emptied();
    for tensor in checkpoint.tensors() {
        let first = stored_as(tensor);
        // A file's word that two tensors are copies is not enough to drop one of them.
        match first.name != tensor.name && first.id == tensor.id && same_bits(first, tensor)? {
            true => result.aliases.push((tensor.name().into(), first.name().into())),
            false => result.push(tensor.clone())?,
        }
    }
    Ok(result)
}
