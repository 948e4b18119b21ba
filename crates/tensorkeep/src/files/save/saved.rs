//! What a save did.

use alloc::{string::String, vec::Vec};

use tensorkeep_core::{
    base::{DType, Warning},
    tensor::Tensor,
};
#[cfg(feature = "save")]
use tensorkeep_formats::Written;

/// The account of a save, or of a dry run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Saved {
    /// The size of the result.
    pub bytes: u64,
    /// What the save has to tell, beyond the checkpoint's own warnings. Show these to your user.
    pub warnings: Vec<Warning>,
    /// The top-level keys of the values that were written with the tensors.
    pub values: Vec<String>,
    /// The top-level keys of the values that were not, since they came from a file or were not wanted.
    pub values_left_behind: Vec<String>,
    /// The quantized or sparse tensors that were written as their dense, dequantized values.
    pub decoded: Vec<String>,
    /// How many finite values a cast was [allowed](crate::Allow::LossyCast) to put out of its type's range.
    pub overflows: u64,
    /// The files that were copied beside the weights of a model's folder.
    pub side_files: Vec<String>,
    /// The keys of `config.json` that were changed to match the tensors, such as `num_hidden_layers`.
    pub config_keys: Vec<String>,
    /// The files that were not copied, such as logs, other weights and training state. A subfolder's name ends with `/`.
    pub left_behind: Vec<String>,
    /// The side files of the replaced model that were removed, since the new one doesn't have them.
    pub removed: Vec<String>,
    /// If it is a GGUF, each of its tensors with its type and its error.
    #[cfg(feature = "gguf-models")]
    pub gguf_tensors: Vec<crate::GgufTensor>,
    /// If a GGUF became a model's folder, the tensors that it got there. Its side files were then generated.
    pub converted: Vec<ConvertedTensor>,
}

/// A tensor that a save made from a GGUF's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConvertedTensor {
    /// Its name in transformers.
    pub name: String,
    /// The type that it was written in.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

impl From<&Tensor> for ConvertedTensor {
    fn from(tensor: &Tensor) -> Self {
        Self { name: tensor.name().into(), dtype: tensor.dtype(), shape: tensor.shape().into() }
    }
}

impl Saved {
    /// Counts a file as part of this save.
    #[cfg(feature = "save")]
    pub(super) fn add(&mut self, written: Written) {
        self.bytes += written.bytes;
        self.overflows += written.overflows;
        self.decoded.extend(written.decoded);
        written.warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    pub(super) fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
