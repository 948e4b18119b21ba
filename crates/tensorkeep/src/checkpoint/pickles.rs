//! A pickle's Python objects, to and from a program that has Python.

use tensorkeep_core::{
    base::{Allow, Result},
    tensor::Tensor,
};
use tensorkeep_formats::{Contents, Objects};

use super::Checkpoint;

impl Checkpoint {
    /// The Python objects of the PyTorch file or pickle that it was opened from, whatever has changed since.
    ///
    /// It is `None` for other formats, and for TorchScript, whose objects mean nothing without their code.
    pub fn objects(&self) -> Result<Option<Objects>> {
        let mut objects = self.contents.objects()?;
        for tensor in objects.iter_mut().flat_map(Objects::tensors_mut) {
            tensor.allows_lossy_cast = self.allows(Allow::LossyCast);
        }
        Ok(objects)
    }

    /// The checkpoint of a pickle in which each persistent id, `(number, requires_grad)`, stands for one of `tensors`.
    ///
    /// Tensors get their names and values their tree as in any PyTorch file. A save that
    /// [keeps its structure](crate::SaveOptions::keep_structure) writes a .pt that `torch.load` gives the pickled
    /// object for. It has no [convention](Self::convention) until one is set.
    pub fn from_pickle(pickle: Vec<u8>, tensors: Vec<Tensor>) -> Result<Self> {
        Ok(Self::new().with_contents(Contents::from_pickle(pickle, tensors)?))
    }
}
