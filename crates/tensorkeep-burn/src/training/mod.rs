//! Burn's optimizer and scheduler records as parts of a [`Checkpointer`](tensorkeep::Checkpointer)'s step.
//!
//! The `resume` example is a whole training loop.

mod adam;
mod order;

use std::collections::HashSet;

use burn_core::{module::Module, tensor::Bytes};
use burn_optim::{ModuleOptimizer, OptimizerRecord, lr_scheduler::LrSchedulerRecord};
use tensorkeep::{Checkpoint, Error, Result, Tensor};

use crate::describe::Description;

pub use self::adam::TorchAdam;
pub(crate) use crate::load::to_burnpack;

/// A snapshot of an optimizer's state.
pub fn save_optimizer(optimizer: &ModuleOptimizer) -> Result<Checkpoint> {
    from_burnpack(optimizer.into_bytes().map_err(Error::custom)?)
}

/// The saved state as a record for `ModuleOptimizer::load_record`. Load `model` first, which restores its ids.
///
/// Burn matches state to parameters by id, and silently starts afresh where it finds none. So here it is an error if
/// any state has no id, or one that no parameter of `model` has.
pub fn load_optimizer(state: &Checkpoint, model: &impl Module) -> Result<OptimizerRecord> {
    let ids: HashSet<_> = Description::of(model)?.slots.into_iter().filter_map(|slot| slot.id).collect();
    let problem = |tensor: &Tensor| match tensor.id() {
        None => Some(format!("`{}` has no parameter id", tensor.name())),
        Some(id) if !ids.contains(&id) => {
            Some(format!("`{}` is for a parameter that the model doesn't have", tensor.name()))
        }
        Some(id) if !tensor.name().starts_with(&format!("{id}.")) => {
            Some(format!("`{}` is not named after its id", tensor.name()))
        }
        Some(_) => None,
    };
    if let Some(problem) = state.tensors().iter().find_map(problem) {
        let cure = "load the model that was saved with it first, or the optimizer's state would be lost";
        return Err(Error::custom(format!("the optimizer's state {problem}; {cure}")));
    }
    OptimizerRecord::from_bytes(to_burnpack(state)?).map_err(Error::custom)
}

/// A snapshot of what a scheduler's `to_record` gives.
pub fn save_scheduler(record: LrSchedulerRecord) -> Result<Checkpoint> {
    from_burnpack(record.into_bytes().map_err(Error::custom)?)
}

/// The saved state as a record for a scheduler's `load_record`.
pub fn load_scheduler(state: &Checkpoint) -> Result<LrSchedulerRecord> {
    LrSchedulerRecord::from_bytes(to_burnpack(state)?).map_err(Error::custom)
}

pub(crate) fn from_burnpack(bytes: Bytes) -> Result<Checkpoint> {
    struct Owner(Bytes);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Checkpoint::from_bytes(Owner(bytes))
}
