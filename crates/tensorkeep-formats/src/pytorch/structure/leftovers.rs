//! Storages that would bring along the bytes of a tensor that is gone.

use std::sync::Arc;

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Result, unsupported},
    tensor::{Body, Tensor},
};

use crate::{Contents, Value, contents::Original};

/// By address. A tensor that stays and views one of these gets a storage of its own.
pub(super) struct Leftovers(HashSet<usize>);

impl Leftovers {
    pub(super) fn find(original: &Original, new: &Contents) -> Result<Self> {
        let mut unnamed: Vec<(String, &Tensor)> = Vec::new();
        new.values.walk("", &mut |path, value| {
            if let Value::Tensor(tensor) = value {
                unnamed.push((path.into(), tensor));
            }
        });
        let staying = || new.tensors().iter().chain(unnamed.iter().map(|&(_, tensor)| tensor));
        let identities: HashSet<_> = staying().filter_map(Tensor::exact_identity).collect();
        let is_gone = |old: &&Tensor| old.exact_identity().is_some_and(|identity| !identities.contains(&identity));
        let gone = original.named.iter().chain(&original.unnamed).filter(is_gone);

        let mut leftovers = Self(gone.filter_map(storage_of).collect());
        for whole in staying().filter(|tensor| views_all(tensor)).filter_map(storage_of) {
            leftovers.0.remove(&whole);
        }
        match unnamed.iter().find(|(_, tensor)| leftovers.holds(tensor)) {
            Some((path, _)) => Err(unsupported!(
                "`{path}` shares its storage with a tensor that is removed or changed, whose bytes would stay in the \
                 file; unset it too"
            )),
            None => Ok(leftovers),
        }
    }

    pub(super) fn holds(&self, tensor: &Tensor) -> bool {
        storage_of(tensor).is_some_and(|storage| self.0.contains(&storage))
    }
}

fn storage_of(tensor: &Tensor) -> Option<usize> {
    let Body::View(view) = &tensor.unpacked().body else { return None };
    Some(Arc::as_ptr(&view.storage).addr())
}

fn views_all(tensor: &Tensor) -> bool {
    let Body::View(view) = &tensor.unpacked().body else { return false };
    view.steps.is_empty() && !view.strides.contains(&0) && tensor.byte_len() == view.storage.len()
}
