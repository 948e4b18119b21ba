//! What a checkpoint remembers so that a save can keep its file's structure.

use alloc::{sync::Arc, vec::Vec};

use tensorkeep_core::{base::Limits, io::Window, tensor::Tensor};

use super::Contents;

/// A pickled file as it was opened. Its objects are parsed again only if they are asked for.
pub struct Original {
    pub(crate) file: Window,
    pub(crate) limits: Limits,
    pub(crate) checksums: bool,
    pub(crate) named: Arc<Vec<Tensor>>,
    /// In the order of the tree of values.
    pub(crate) unnamed: Vec<Tensor>,
    /// If the file is a bare pickle that a program handed over, the tensors that it refers to.
    pub(crate) supplied: Option<Arc<[Tensor]>>,
}

impl Contents {
    /// Notes that the checkpoint is now all that `file` holds, and nothing else.
    pub(crate) fn remember_original(
        &mut self,
        file: &Window,
        limits: Limits,
        checksums: bool,
        supplied: Option<Arc<[Tensor]>>,
    ) {
        let unnamed = self.values.tensors_mut().into_iter().map(|tensor| tensor.clone()).collect();
        let original =
            Original { file: file.clone(), limits, checksums, named: self.tensors.clone(), unnamed, supplied };
        self.origin.pickle = Some(original.into());
    }
}

impl Original {
    /// Makes the values of a second reading hold the very tensors of the first, so that the two compare as equal.
    pub(crate) fn restore_unnamed(&self, reread: &mut Contents) {
        for (second, first) in reread.values.tensors_mut().into_iter().zip(&self.unnamed) {
            second.clone_from(first);
        }
    }
}
