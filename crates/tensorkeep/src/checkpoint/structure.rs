//! What a checkpoint remembers so that a save can keep its file's structure.

use alloc::{string::String, sync::Arc, vec::Vec};

use super::contents::{Checkpoint, unnamed_tensors};
use crate::{base::Limits, io::Window, tensor::Tensor};

/// A pickled file as it was opened. Its objects are parsed again only if they are asked for.
pub(crate) struct Original {
    pub(crate) file: Window,
    pub(crate) limits: Limits,
    pub(crate) checksums: bool,
    pub(crate) named: Arc<Vec<Tensor>>,
    /// In the order of the tree of values.
    pub(crate) unnamed: Vec<Tensor>,
    /// If the file is a bare pickle that a program handed over, the tensors that it refers to.
    pub(crate) supplied: Option<Arc<[Tensor]>>,
}

/// The original, and the changes to it that names and values alone don't show.
#[derive(Clone, Default)]
pub(crate) struct Structure {
    pub(crate) original: Option<Arc<Original>>,
    /// The paths of containers that were removed with the tensors in them.
    pub(crate) removed: Vec<String>,
    /// The paths of the containers that became the root, each inside the one before.
    pub(crate) entered: Vec<String>,
}

impl Checkpoint {
    /// Notes that the checkpoint is now all that `file` holds, and nothing else.
    pub(crate) fn remember_original(
        &mut self,
        file: &Window,
        limits: Limits,
        checksums: bool,
        supplied: Option<Arc<[Tensor]>>,
    ) {
        let mut unnamed = Vec::new();
        unnamed_tensors(&mut self.values, &mut unnamed);
        let unnamed = unnamed.into_iter().map(|tensor| tensor.clone()).collect();
        let original =
            Original { file: file.clone(), limits, checksums, named: self.tensors.clone(), unnamed, supplied };
        self.origin.structure.original = Some(original.into());
    }
}

impl Original {
    /// Makes the values of a second reading hold the very tensors of the first, so that the two compare as equal.
    pub(crate) fn restore_unnamed(&self, reread: &mut Checkpoint) {
        let mut unnamed = Vec::new();
        unnamed_tensors(&mut reread.values, &mut unnamed);
        for (second, first) in unnamed.into_iter().zip(&self.unnamed) {
            second.clone_from(first);
        }
    }
}
