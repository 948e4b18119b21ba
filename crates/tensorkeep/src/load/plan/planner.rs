//! The plan of a load: matching by name, with inferred rules where that fails.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use super::{
    matching::{Matching, match_by_name},
    options::{Habits, LoadOptions},
    report::{RecordError, Report},
};
use crate::{
    checkpoint::Checkpoint,
    load::{
        Slot,
        infer::{self, Proposal},
    },
    tensor::{
        Tensor, TensorData,
        read::{self, Coverage, Ownership},
    },
};

/// A pure function of a checkpoint, the parameters and the options.
pub struct Plan {
    /// For each parameter, the tensor that it takes, with any conversion pending.
    pub tensors: Vec<Option<Tensor>>,
    /// What was found.
    pub report: Report,
}

impl Plan {
    pub(crate) fn new(
        checkpoint: &Checkpoint,
        slots: &[Slot],
        options: &LoadOptions,
        habits: Habits,
    ) -> Result<Self, RecordError> {
        let by_name = |checkpoint: &Checkpoint| match_by_name(checkpoint, slots, options, habits);
        let Matching { tensors, mut report, .. } = by_name(checkpoint)?;
        let is_complete = report.missing.is_empty() && report.wrong_shapes.is_empty();
        if (report.is_ok() && (is_complete || !options.infer_rules)) || options.group.is_some() {
            return Ok(Self { tensors, report });
        }

        let mut proposal: Proposal = infer::propose(checkpoint, slots, None, habits.drops_bookkeeping);
        let renamed = checkpoint.apply(&proposal.rules)?;
        infer::settle_orientations(&mut proposal, &renamed, &by_name(&renamed)?.unsettled);
        if options.infer_rules && proposal.doubts.is_empty() {
            let Matching { tensors, mut report, .. } = by_name(&checkpoint.apply(&proposal.rules)?)?;
            report.inferred = proposal.rules;
            return Ok(Self { tensors, report });
        }
        report.proposal = proposal;
        Ok(Self { tensors, report })
    }

    /// The plan, unless its report has a problem that the options don't allow.
    pub fn accepted(self) -> Result<Self, RecordError> {
        if self.report.is_ok() { Ok(self) } else { Err(RecordError::Validation(Box::new(self.report))) }
    }

    /// For a framework that transposes without a copy: has each matrix that is stored transposed read as it lies,
    /// and says which those are.
    pub fn leave_transposed(&mut self) -> Vec<bool> {
        let turn = |tensor: &mut Tensor| {
            let turned = tensor.is_transposed().then(|| tensor.clone().permute(&[1, 0]).ok()).flatten();
            turned.map(|turned| *tensor = turned).is_some()
        };
        self.tensors.iter_mut().map(|tensor| tensor.as_mut().is_some_and(turn)).collect()
    }

    /// Reads the values for a range of the parameters in one pass, and counts overflows in the report.
    pub fn read(&mut self, range: Range<usize>) -> Result<Vec<Option<TensorData>>, RecordError> {
        let wanted = &self.tensors[range];
        let present: Vec<_> = wanted.iter().flatten().collect();
        let (values, overflows) = read::read_many(&present, Coverage::WholeStorages, Ownership::MayBorrow)?;
        self.report.overflows += overflows;
        let mut values = values.into_iter();
        Ok(wanted.iter().map(|tensor| tensor.as_ref().and_then(|_| values.next())).collect())
    }
}
