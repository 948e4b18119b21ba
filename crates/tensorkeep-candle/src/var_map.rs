//! A `VarMap`, through the planner.

use std::{path::Path, sync::PoisonError};

use candle_core::Var;
use candle_nn::VarMap;
use tensorkeep::{
    Checkpoint, Convention, Error, ModuleRecord, RecordError, Report, Rules, Saved,
    adapter::{Habits, Plan, Slot},
    trace::{Trace, search},
};

use crate::{
    builder::refuse_burn_layout,
    tensors,
    trace::{self, Outputs},
};

/// Loading and saving a [`VarMap`] in any format.
pub trait VarMapWeights {
    /// Loads the checkpoint at `path`, with the default options.
    fn load_weights(&self, path: impl AsRef<Path>) -> Result<Report, RecordError> {
        self.load_weights_from(ModuleRecord::load(path)?)
    }

    /// Loads any [`Checkpoint`], or a [`ModuleRecord`] with its options, into the variables that the model already
    /// holds. Tensors are cast to their variables' types. Nothing changes unless every one could be read.
    fn load_weights_from(&self, source: impl Into<ModuleRecord>) -> Result<Report, RecordError>;

    /// Loads `source` only if the model then computes what `reference` recorded of the original.
    ///
    /// `run` runs the model that holds these variables, as for [`Loader::build_checked`](crate::Loader::build_checked).
    fn load_checked<O: Outputs>(
        &self,
        source: impl Into<ModuleRecord>,
        reference: &Trace,
        run: impl FnMut() -> candle_core::Result<O>,
    ) -> Result<Report, RecordError>;

    /// A snapshot of the variables, sorted by name.
    fn to_checkpoint(&self) -> Result<Checkpoint, RecordError>;

    /// Saves in the format of the path's extension, whole or not at all.
    fn save_weights(&self, path: impl AsRef<Path>) -> Result<Saved, RecordError> {
        Ok(self.to_checkpoint()?.save(path)?)
    }
}

impl VarMapWeights for VarMap {
    fn load_weights_from(&self, source: impl Into<ModuleRecord>) -> Result<Report, RecordError> {
        let (record, variables) = (source.into().cast_to_module_dtype(), sorted(self));
        refuse_burn_layout(record.checkpoint()?)?;
        let slots = slots(&variables)?;
        let mut plan = Plan::new(&record, &slots, habits())?.accepted()?;

        let mut staged = Vec::new();
        for ((_, variable), data) in variables.iter().zip(plan.read(0..slots.len())?) {
            if let Some(data) = data {
                staged.push((variable, tensors::into_tensor(data, variable.device()).map_err(RecordError::Parameter)?));
            }
        }
        let report = plan.finish()?;

        for (variable, tensor) in staged {
            variable.set(&tensor).map_err(|error| RecordError::Parameter(Error::custom(error)))?;
        }
        Ok(report)
    }

    fn load_checked<O: Outputs>(
        &self,
        source: impl Into<ModuleRecord>,
        reference: &Trace,
        mut run: impl FnMut() -> candle_core::Result<O>,
    ) -> Result<Report, RecordError> {
        let (source, slots) = (source.into().cast_to_module_dtype(), slots(&sorted(self))?);
        let before = ModuleRecord::from(self.to_checkpoint()?);
        let mut trial = |rules: &Rules| {
            match self.load_weights_from(source.clone().apply(rules)?.infer_rules(false)) {
                Err(RecordError::Validation(_)) => return Ok(None),
                loaded => drop(loaded?),
            }
            let recorded = trace::record(reference, &mut run);
            drop(self.load_weights_from(&before)?);
            Ok(Some(recorded?))
        };
        let verdict = search(&source, &slots, habits(), reference, &mut trial)?;
        let report = self.load_weights_from(verdict.record(&source, &slots, habits())?)?;
        Ok(verdict.complete(report))
    }

    fn to_checkpoint(&self) -> Result<Checkpoint, RecordError> {
        let mut checkpoint = Checkpoint::new();
        checkpoint.set_convention(Convention::PyTorch);
        sorted(self).iter().try_for_each(|(name, variable)| checkpoint.insert(name, tensors::snapshot(variable)?))?;
        Ok(checkpoint)
    }
}

fn habits() -> Habits {
    Habits::default().casting_foreign().dropping_bookkeeping()
}

fn slots(variables: &[(String, Var)]) -> Result<Vec<Slot>, Error> {
    let slot = |(name, variable): &(String, Var)| {
        Ok(Slot::new(name, tensors::from_candle(variable.dtype())?, variable.dims()))
    };
    variables.iter().map(slot).collect()
}

fn sorted(map: &VarMap) -> Vec<(String, Var)> {
    let mut variables: Vec<_> = map.data().lock().unwrap_or_else(PoisonError::into_inner).clone().into_iter().collect();
    variables.sort_by(|a, b| a.0.cmp(&b.0));
    variables
}
