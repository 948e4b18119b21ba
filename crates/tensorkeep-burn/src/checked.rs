//! A load that proves itself. The library decides which rules to try, and this loads and runs the module with each.

use burn_core::module::Module;
use tensorkeep::{
    ModuleRecord, RecordError, Report, Rules, Tensor,
    trace::{self, Trace},
};

use crate::{
    describe::Description,
    load::{self, Snapshot},
    trace::{Outputs, record},
};

pub(crate) fn load<M: Module, O: Outputs>(
    module: &mut M,
    source: &ModuleRecord,
    reference: &Trace,
    mut run: impl FnMut(&M) -> O,
) -> Result<Report, RecordError> {
    let model = Description::of(module)?;
    let verdict = {
        let mut trial =
            Trial { before: Snapshot::of(module), module: module.clone(), held: vec![None; model.slots.len()] };
        trace::search(source, &model.slots, model.habits(), reference, &mut |rules| {
            if !trial.load(&model, source, rules)? {
                return Ok(None);
            }
            Ok(Some(record(reference, || run(&trial.module))?))
        })?
    };
    let report = load::load(module, &verdict.record(source, &model.slots, model.habits())?)?;
    Ok(verdict.complete(report))
}

/// A copy of the module to try rules on.
struct Trial<M: Module> {
    module: M,
    before: Snapshot,
    /// For each parameter, the tensor that it was last given.
    held: Vec<Option<Tensor>>,
}

impl<M: Module> Trial<M> {
    /// Says whether the rules make the source fit. It reads only the tensors that the last trial didn't have.
    fn load(&mut self, model: &Description, source: &ModuleRecord, rules: &Rules) -> Result<bool, RecordError> {
        let record = source.clone().apply(rules)?.infer_rules(false);
        let mut plan = load::plan_for(model, &record)?;
        if !plan.report().is_ok() {
            return Ok(false);
        }
        let planned = plan.tensors().to_vec();
        // A partial load must not find another trial's values in what it leaves out.
        if self.held.iter().zip(&planned).any(|(held, planned)| held.is_some() && planned.is_none()) {
            self.before.restore(&mut self.module);
            self.held.fill(None);
        }
        for (slot, _) in self.held.iter().zip(&planned).enumerate().filter(|(_, (held, planned))| held == planned) {
            plan.take(slot);
        }
        drop(load::fill(&mut self.module, model, plan, &record)?);
        self.held = planned;
        Ok(true)
    }
}

/// A copy shares its batch norms' statistics with the original.
impl<M: Module> Drop for Trial<M> {
    fn drop(&mut self) {
        self.before.restore(&mut self.module);
    }
}
