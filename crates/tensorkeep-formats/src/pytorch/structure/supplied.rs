//! A checkpoint from a pickle that a Python program made, with its tensors handed over beside it.

use std::sync::Arc;

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Result, invalid},
    io::{Cursor, Window},
    tensor::Tensor,
};

use super::calls::{Calls, persistent_ids};
use crate::{
    Contents, Format, Opening,
    containers::pickle::{self, Id, Pickle, Tree},
    pytorch::{
        storage::Storages,
        walk::{self, Container},
    },
};

impl Contents {
    /// The checkpoint of a pickle in which each persistent id, `(number, requires_grad)`, stands for one of `tensors`.
    ///
    /// Tensors get their names and values their tree as in any PyTorch file. A save that
    /// keeps its structure writes a .pt that `torch.load` gives the pickled
    /// object for. It has no [convention](Self::convention) until one is set.
    pub fn from_pickle(pickle: Vec<u8>, tensors: Vec<Tensor>) -> Result<Self> {
        let (file, opening) = (Window::memory(pickle), Opening::default());
        let pickle = pickle::load(&mut Cursor::new(file.clone()), &opening.index)?;
        let mut supplied = Supplied(tensors.into());
        let container =
            Container { storages: &mut supplied, format: Format::PyTorchZip, stored: u64::MAX, classes: None };
        let mut checkpoint = walk::checkpoint(&pickle, container, &opening)?;
        checkpoint.convention = None;
        checkpoint.remember_original(&file, opening.limits, opening.checksums, Some(supplied.0));
        Ok(checkpoint)
    }
}

#[derive(Clone)]
pub(super) struct Supplied(pub(super) Arc<[Tensor]>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Reference {
    number: usize,
    requires_grad: bool,
}

impl Supplied {
    fn reference(&self, pickle: &Pickle, key: Id) -> Result<Reference> {
        let Some(&[number, requires_grad]) = pickle.tuple(key) else {
            return Err(invalid!("a persistent id is not a pair of a tensor's number and `requires_grad`"));
        };
        let number = pickle.size(number).filter(|&number| number < self.0.len());
        let number = number.ok_or_else(|| invalid!("a persistent id is not the number of one of the tensors"))?;
        Ok(Reference { number, requires_grad: pickle.int(requires_grad) == Some(1) })
    }

    /// Puts the call by which PyTorch makes each tensor in the place of its persistent ids.
    pub(super) fn spell_out(&self, pickle: &Pickle, tree: &mut Tree, calls: &mut Calls) -> Result<()> {
        let mut made = HashMap::new();
        for (id, key) in persistent_ids(pickle) {
            let reference = self.reference(pickle, key)?;
            let node = match made.get(&reference) {
                Some(&node) => node,
                None => calls.plain(tree, &self.0[reference.number], reference.requires_grad)?,
            };
            made.insert(reference, node);
            tree.redirect(id.into(), node);
        }
        Ok(())
    }
}

impl Storages for Supplied {
    fn resolve(&mut self, pickle: &Pickle, key: Id) -> Result<Tensor> {
        Ok(self.0[self.reference(pickle, key)?.number].clone())
    }
}
