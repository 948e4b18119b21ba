//! A [`Checkpointer`] behind Burn's `Learner`.
//!
//! Burn wants three checkpointers, for the model, the optimizer and the scheduler, and runs each on a thread of its
//! own. Here they are handles to one, which acts when the last of the three has asked.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use burn_train::{
    LearnerModel, SupervisedTraining,
    checkpoint::{self, Checkpoint as Record, CheckpointerError},
};
use tensorkeep::{Checkpoint, Checkpointer, Error, Parts, Result, Step};

use crate::training::{from_burnpack, to_burnpack};

const PARTS: [&str; 3] = ["model", "optimizer", "scheduler"];

/// Saving and resuming, for Burn's `SupervisedTraining`.
pub trait Resumable: Sized {
    /// Saves each epoch that Burn's checkpointing strategy chooses as one step, and resumes from the latest sound one.
    ///
    /// It takes the place of `with_default_checkpointers` and `checkpoint`. The step's parts are `model`, `optimizer`
    /// and `scheduler`. A failed save stops the run, and is in its `LearningResult::error`.
    fn with_checkpointer(self, checkpointer: Checkpointer) -> Result<Self>;
}

impl<M: LearnerModel> Resumable for SupervisedTraining<M> {
    fn with_checkpointer(self, mut checkpointer: Checkpointer) -> Result<Self> {
        let resumed = checkpointer.latest()?;
        let mut training = self;
        if let Some(step) = &resumed {
            // Burn panics if a restore fails, so a step that is no Learner's is refused here.
            PARTS.iter().try_for_each(|part| step.tensors(part).map(drop))?;
            training = training.checkpoint(step.number().try_into().map_err(Error::custom)?);
        }
        let shared = Arc::new(Mutex::new(Shared::new(checkpointer, resumed)));
        let [model, optimizer, scheduler] = PARTS.map(|part| Handle { part, shared: shared.clone() });
        Ok(training.with_custom_checkpointers(model, optimizer, scheduler))
    }
}

struct Shared {
    checkpointer: Checkpointer,
    /// The step that was checked as the run began, until all its parts are restored.
    resumed: Option<Step>,
    restored_parts: usize,
    /// The parts so far of each step that is not yet whole.
    arrived: HashMap<u64, Vec<(&'static str, Checkpoint)>>,
    /// How many handles have asked to remove each step.
    removal_requests: HashMap<u64, usize>,
    /// Steps that all have asked to remove.
    unwanted: Vec<u64>,
}

impl Shared {
    fn new(checkpointer: Checkpointer, resumed: Option<Step>) -> Self {
        Self {
            checkpointer,
            resumed,
            restored_parts: 0,
            arrived: HashMap::new(),
            removal_requests: HashMap::new(),
            unwanted: Vec::new(),
        }
    }

    fn add(&mut self, step: u64, part: &'static str, tensors: Checkpoint) -> Result<()> {
        let arrived = self.arrived.entry(step).or_default();
        arrived.push((part, tensors));
        if arrived.len() < PARTS.len() {
            return Ok(());
        }
        let mut arrived = self.arrived.remove(&step).unwrap_or_default();
        arrived.sort_by_key(|&(part, _)| part);
        let parts = arrived.into_iter().fold(Parts::new(), |parts, (part, tensors)| parts.tensors(part, tensors));
        self.checkpointer.save(step, parts)?;
        self.remove_unwanted()
    }

    fn request_removal(&mut self, step: u64) -> Result<()> {
        let requests = self.removal_requests.entry(step).or_default();
        *requests += 1;
        if *requests < PARTS.len() {
            return Ok(());
        }
        self.removal_requests.remove(&step);
        self.unwanted.push(step);
        self.remove_unwanted()
    }

    /// The latest step waits for a later one: Burn's strategy for the best metric deletes before it saves.
    fn remove_unwanted(&mut self) -> Result<()> {
        let latest = self.checkpointer.steps()?.first().copied();
        for step in mem::take(&mut self.unwanted) {
            if Some(step) == latest {
                self.unwanted.push(step);
            } else {
                self.checkpointer.remove(step)?;
            }
        }
        Ok(())
    }

    fn restore(&mut self, number: u64, part: &str) -> Result<Checkpoint> {
        // A later call of `checkpoint` can choose another epoch than the latest.
        let step = match self.resumed.take().filter(|step| step.number() == number) {
            Some(step) => step,
            None => self.checkpointer.step(number)?,
        };
        let tensors = step.tensors(part)?.clone();
        self.restored_parts += 1;
        if self.restored_parts < PARTS.len() {
            self.resumed = Some(step);
        } else {
            // Burn installs its logger only as the run starts.
            step.passed_over().iter().for_each(|damage| log::warn!("skipped a damaged step: {damage}"));
        }
        Ok(tensors)
    }
}

struct Handle {
    part: &'static str,
    shared: Arc<Mutex<Shared>>,
}

impl Handle {
    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R: Record> checkpoint::Checkpointer<R> for Handle {
    fn save(&self, epoch: usize, record: R) -> Result<(), CheckpointerError> {
        let bytes = record.checkpoint_into_bytes().map_err(CheckpointerError::Record)?;
        from_burnpack(bytes).and_then(|tensors| self.shared().add(epoch as u64, self.part, tensors)).map_err(for_burn)
    }

    fn delete(&self, epoch: usize) -> Result<(), CheckpointerError> {
        self.shared().request_removal(epoch as u64).map_err(for_burn)
    }

    fn restore(&self, epoch: usize) -> Result<R, CheckpointerError> {
        let tensors = self.shared().restore(epoch as u64, self.part);
        let bytes = tensors.and_then(|tensors| to_burnpack(&tensors)).map_err(for_burn)?;
        R::checkpoint_from_bytes(bytes).map_err(CheckpointerError::Record)
    }
}

fn for_burn(error: Error) -> CheckpointerError {
    CheckpointerError::IOError(std::io::Error::other(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_appears_with_its_last_part_and_the_one_before_lasts_until_then() {
        let folder = tempfile::tempdir().unwrap();
        let mut shared = Shared::new(Checkpointer::open(&folder).unwrap(), None);
        PARTS.into_iter().for_each(|part| shared.add(1, part, Checkpoint::new()).unwrap());
        PARTS.into_iter().for_each(|_| shared.request_removal(1).unwrap());
        for part in PARTS {
            assert_eq!(shared.checkpointer.steps().unwrap(), [1]);
            shared.add(2, part, Checkpoint::new()).unwrap();
        }
        assert_eq!(shared.checkpointer.steps().unwrap(), [2]);
    }
}
