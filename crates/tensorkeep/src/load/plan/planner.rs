//! The plan of a load: matching by name, with inferred rules where that fails.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{mem, ops::Range};

use tensorkeep_core::{
    base::{Convention, Error, Policy, Progress, Watch, invalid},
    tensor::{Tensor, TensorData, TensorReader},
};

use super::{
    matching::{Matching, match_by_name},
    options::{Habits, LoadOptions},
    report::{RecordError, Report},
};
use crate::{
    checkpoint::{Checkpoint, Download},
    load::{Orientation, Slot, fit, infer::Target, script::Script},
};

/// Which tensor each of a model's parameters takes, and the means to read them.
///
/// Making a plan reads no tensor. The [module's example](crate::adapter) shows a whole load.
#[derive(Debug)]
#[must_use = "some checksums are checked only by `finish`"]
pub struct Plan {
    tensors: Vec<Option<Tensor>>,
    pub(in crate::load) report: Report,
    reader: TensorReader,
    watch: Watch,
    progress: Progress,
    /// Set if every warning is to stop the load.
    strict: Option<Policy>,
    /// What comes before the first read.
    download: Download,
}

impl Plan {
    pub(in crate::load) fn with_options(
        checkpoint: &Checkpoint,
        slots: &[Slot],
        options: &LoadOptions,
        habits: Habits,
    ) -> Result<Self, RecordError> {
        let by_name = |checkpoint: &Checkpoint| match_by_name(checkpoint, slots, options, habits);
        let Matching { tensors, mut report, .. } = by_name(checkpoint)?;
        let is_complete = report.missing.is_empty() && report.wrong_shapes.is_empty();
        if (report.is_ok() && (is_complete || !options.infer_rules)) || options.group.is_some() {
            return Ok(Self::unread(tensors, report));
        }

        let target = Target {
            slots,
            convention: None,
            ignores_bookkeeping: habits.drops_bookkeeping,
            allows_unused: options.allow_unused,
        };
        // Matching fails only on a bad group, and there is no group here.
        let unsettled = |renamed: &Checkpoint| by_name(renamed).map(|matching| matching.unsettled).unwrap_or_default();
        let meanings = |renamed: &Checkpoint| by_name(renamed).map(|matching| matching.meanings).unwrap_or_default();
        let mut proposal = fit::propose(checkpoint, &target, &unsettled, &meanings);
        // For a model with PyTorch's layouts, the rules alone are to give its tensors, with nothing left to turn.
        if slots.iter().all(|slot| slot.orientation != Some(Orientation::InOut)) && !proposal.rules.is_empty() {
            let mut script = Script::new(checkpoint.apply(&proposal.rules)?);
            let Matching { turned, unsettled, .. } = by_name(&script.checkpoint)?;
            if unsettled.is_empty() {
                script.permute(turned.into_iter().map(|name| (name, vec![1, 0])))?;
                proposal.rules = proposal.rules.then(script.finish(Some(Convention::PyTorch))?.rules);
            }
        }
        if options.infer_rules && proposal.doubts.is_empty() {
            let renamed = checkpoint.restarted().apply(&proposal.rules)?;
            let Matching { tensors, mut report, .. } = by_name(&renamed)?;
            report.note_inferred(&renamed, &tensors);
            report.inferred = proposal.rules;
            return Ok(Self::unread(tensors, report));
        }
        report.proposal = proposal;
        Ok(Self::unread(tensors, report))
    }

    fn unread(tensors: Vec<Option<Tensor>>, report: Report) -> Self {
        Self {
            tensors,
            report,
            reader: TensorReader::new(),
            watch: Watch::new(),
            progress: Progress { done: 0, total: 0 },
            strict: None,
            download: Download::default(),
        }
    }

    /// Makes it ready to read.
    pub(in crate::load) fn prepared(mut self, checkpoint: &Checkpoint, watch: &Watch) -> Self {
        (self.watch, self.download) = (watch.or_current(), checkpoint.download());
        self.strict = Some(checkpoint.policy).filter(|policy| policy.is_strict);
        self.progress.total = self.tensors.iter().flatten().map(Tensor::byte_len).fold(0, u64::saturating_add);
        self
    }

    /// The plan, unless its report has a problem that the options don't allow.
    pub fn accepted(self) -> Result<Self, RecordError> {
        if !self.report.is_ok() {
            return Err(RecordError::Validation(Box::new(self.report)));
        }
        if let Some(policy) = self.strict {
            policy.check(&self.report.warnings)?;
        }
        Ok(self)
    }

    /// What the load would do, and every reason why it can't.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// For each slot, the tensor that it takes, with any slice, transposition and cast pending.
    pub fn tensors(&self) -> &[Option<Tensor>] {
        &self.tensors
    }

    /// Takes a slot's tensor out of the plan, for a framework that reads it in a way of its own.
    pub fn take(&mut self, slot: usize) -> Option<Tensor> {
        let tensor = self.tensors.get_mut(slot)?.take()?;
        self.progress.total = self.progress.total.saturating_sub(tensor.byte_len());
        Some(tensor)
    }

    /// For a framework that transposes without a copy: has each matrix that is stored transposed read as it lies.
    ///
    /// Says for each slot whether the framework must now transpose what it gets.
    pub fn leave_transposed(&mut self) -> Vec<bool> {
        let mut is_left = vec![false; self.tensors.len()];
        for (tensor, is_left) in self.tensors.iter_mut().zip(&mut is_left) {
            if let Some(tensor) = tensor
                && tensor.is_transposed()
                && let Ok(as_stored) = tensor.clone().permute(&[1, 0])
            {
                *tensor = as_stored;
                *is_left = true;
            }
        }
        is_left
    }

    /// Reads the values for a range of the slots in one pass. A slot that takes no tensor gets `None`.
    pub fn read(&mut self, slots: Range<usize>) -> Result<Vec<Option<TensorData>>, RecordError> {
        self.download_once()?;
        let wanted = self.tensors.get(slots.clone()).ok_or_else(|| invalid!("the plan has no slots {slots:?}"))?;
        let present: Vec<_> = wanted.iter().flatten().collect();
        let values = if self.watch.is_set() {
            let mut on_read = |bytes| advance(&self.watch, &mut self.progress, bytes);
            self.watch.during(|| self.reader.read_paced(&present, &mut on_read))?
        } else {
            self.reader.read(&present)?
        };
        let mut values = values.into_iter();
        Ok(wanted.iter().map(|tensor| tensor.as_ref().and_then(|_| values.next())).collect())
    }

    /// Reads one slot's values into memory of your own, which must be as long as its tensor's bytes.
    pub fn read_into(&mut self, slot: usize, output: &mut [u8]) -> Result<(), RecordError> {
        self.download_once()?;
        let Some(Some(tensor)) = self.tensors.get(slot) else {
            return Err(invalid!("slot {slot} takes no tensor").into());
        };
        self.reader.read_into(tensor, output)?;
        Ok(advance(&self.watch, &mut self.progress, tensor.byte_len())?)
    }

    fn download_once(&mut self) -> Result<(), RecordError> {
        let download = mem::take(&mut self.download);
        Ok(self.watch.during(|| download.run_for(self.tensors.iter().flatten()))?)
    }

    /// Checks the checksums that span several reads, and gives the report. Change the model only after this.
    pub fn finish(mut self) -> Result<Report, RecordError> {
        let losses = self.reader.settle()?;
        self.report.overflows += losses.overflows();
        self.report.warnings.extend(losses.warnings());
        Ok(self.report)
    }
}

/// Notes that more `bytes` were read. Fails if the load is cancelled.
fn advance(watch: &Watch, progress: &mut Progress, bytes: u64) -> Result<(), Error> {
    progress.done = progress.total.min(progress.done + bytes);
    watch.advance(*progress)
}
