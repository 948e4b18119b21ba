//! What a load found.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::fmt;

use tensorkeep_core::{
    base::{DType, Error, Warning},
    tensor::Tensor,
};

use super::options::LoadOptions;
use crate::{checkpoint::Checkpoint, load::infer::Proposal, rules::Rules};

/// How a checkpoint fits a model, with every problem at once. It prints on one screen, with repeated layers folded.
#[derive(Clone, Default)]
#[non_exhaustive]
#[must_use = "it may have warnings, and tells of changed types; print it, or look at its `warnings`"]
pub struct Report {
    /// The parameters that take a tensor.
    pub applied: Vec<String>,
    /// For each of those, why its tensor is the right one.
    pub grounds: Vec<Ground>,
    /// The parameters that have no tensor of their name.
    pub missing: Vec<String>,
    /// The tensors that no parameter takes.
    pub unused: Vec<String>,
    /// The tensors whose shape is not their parameter's.
    pub wrong_shapes: Vec<Mismatch<Vec<usize>>>,
    /// The tensors whose element type their parameter can't take.
    pub wrong_dtypes: Vec<Mismatch<DType>>,
    /// The paths that several parameters share.
    pub name_clashes: Vec<String>,
    /// The linear weights of which the checkpoint doesn't show which way round they are.
    pub unsettled: Vec<String>,
    /// The tensors whose query or key rows are not in the order that the model's rotary encoding expects.
    pub wrong_rotary_rows: Vec<String>,
    /// The weights of norms that are off by one, since just one side adds 1 to them.
    pub offset_norms: Vec<String>,
    /// The tensors that fit, and whose values may mean something else to the model. The proposal asks.
    pub unknown_meanings: Vec<String>,
    /// The parameters whose tensors are quantized codes, which are not the weights without their scales.
    pub still_quantized: Vec<String>,
    /// The tensors, such as `num_batches_tracked`, that the model's framework has no use for.
    pub dropped: Vec<String>,
    /// The tensors that are cast to their parameter's type.
    pub cast: Vec<Mismatch<DType>>,
    /// The parameters that take their tensor's type, `found`, in place of their own.
    pub retyped: Vec<Mismatch<DType>>,
    /// The parameters that were floats, and take a tensor that stays quantized.
    pub quantized: Vec<String>,
    /// The parameters that were quantized, and take floats.
    pub dequantized: Vec<String>,
    /// How many finite values a cast was [allowed](crate::Allow::LossyCast) to put out of range. Only a real load can tell.
    pub overflows: u64,
    /// The checkpoint's warnings, and those of the load. Show these to the user.
    pub warnings: Vec<Warning>,
    /// For a load that fails, the rules that would help.
    pub proposal: Proposal,
    /// The rules that were inferred and applied, on request.
    pub inferred: Rules,
    /// What came of running the model, for a load that was checked against a trace.
    #[cfg(feature = "std")]
    pub check: Option<crate::trace::Verdict>,
    pub(super) options: LoadOptions,
    /// The model has no parameters, and the checkpoint no tensors.
    pub(super) nothing_to_do: bool,
}

/// Why a tensor is the right one for its parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ground {
    /// It has the parameter's name, or got it from your rules.
    Same,
    /// What the file or the model declares gave it another name, or other values.
    Known,
    /// Inference gave it the parameter's name.
    Inferred,
    /// The model that has it matched a trace. That says nothing of a layer which the traced run didn't use.
    Checked,
}

/// A tensor and its parameter disagree.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch<T> {
    /// The parameter's path.
    pub name: String,
    /// What the parameter has.
    pub expected: T,
    /// What the tensor has.
    pub found: T,
}

impl Report {
    /// Whether the load can go ahead, under the record's options.
    pub fn is_ok(&self) -> bool {
        #[cfg(feature = "std")]
        if self.check.as_ref().is_some_and(|verdict| !verdict.is_proven()) {
            return false;
        }
        (self.missing.is_empty() || self.options.allow_partial)
            && (self.unused.is_empty() || self.options.allow_unused)
            && (self.wrong_shapes.is_empty() || self.options.skip_wrong_shapes)
            && self.wrong_dtypes.is_empty()
            && self.name_clashes.is_empty()
            && self.unsettled.is_empty()
            && self.wrong_rotary_rows.is_empty()
            && self.offset_norms.is_empty()
            && self.unknown_meanings.is_empty()
            && self.still_quantized.is_empty()
            && (self.proposal.doubts.is_empty() || !self.options.infer_rules)
            && (!self.applied.is_empty() || self.nothing_to_do)
    }

    /// Corrects the grounds for what inferred rules did in making `renamed`, whose `tensors` the slots take.
    pub(super) fn note_inferred(&mut self, renamed: &Checkpoint, tensors: &[Option<Tensor>]) {
        for (ground, tensor) in self.grounds.iter_mut().zip(tensors.iter().flatten()) {
            match renamed.position(tensor.name()).and_then(|place| renamed.changes().tensors.get(place)) {
                Some(change) if change.renamed() => *ground = Ground::Inferred,
                Some(change) if change.reshaped || change.computed => *ground = Ground::Known,
                _ => {}
            }
        }
    }
}

/// Why a record could not be made, saved or loaded. After any of them, the model is as it was.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The checkpoint could not be opened, read or written.
    #[error(transparent)]
    Io(#[from] Error),
    /// The checkpoint doesn't fit the model.
    #[error("{0}")]
    Validation(Box<Report>),
    /// A parameter's type refused the values that were read for it.
    #[error(transparent)]
    Parameter(Error),
    /// A group's pattern is not valid.
    #[error(transparent)]
    BadGroup(Error),
    /// A group has none of the model's parameters.
    #[error("the group matches none of the model's parameters")]
    EmptyGroup,
}

/// The message, since `Debug` is what `unwrap` and a `main` that returns an error show.
impl fmt::Debug for RecordError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
