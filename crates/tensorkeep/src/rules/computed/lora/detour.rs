//! The base as an adapter knows it, by way of rules, and the way back for what is merged there.
//!
//! Merging on the far side serves every kind of update alike, where carrying its factors across would serve only LoRA's.

use tensorkeep_core::{
    base::{DType, IndexMap, Result, invalid},
    tensor::{Layout, Tensor},
};

use crate::{checkpoint::Checkpoint, rules::Rules};

pub(super) struct Detour {
    start: Checkpoint,
    rules: Rules,
    /// What the rules make of `start`.
    pub(super) placed: Checkpoint,
}

impl Detour {
    pub(super) fn new(start: Checkpoint, rules: Rules) -> Result<Self> {
        let made = start.apply(&rules)?;
        let mut placed = made.emptied();
        for (tensor, change) in made.tensors().iter().zip(&made.changes().tensors) {
            // The rules have laid it out as the adapter's own model does, whatever it was before.
            let layout = if change.reshaped { Layout::default() } else { tensor.layout.clone() };
            placed.push(Tensor { layout, ..tensor.clone() })?;
        }
        placed.history = made.history;
        Ok(Self { start, rules, placed })
    }

    /// The base's tensors that the placed tensor of this name is made from.
    pub(super) fn sources(&self, name: &str) -> Vec<&Tensor> {
        let change = self.placed.position(name).map(|place| &self.placed.changes().tensors[place]);
        change.into_iter().flat_map(|change| &change.sources).filter_map(|source| self.start.get(source)).collect()
    }

    /// Whether the rules did more to it than give it a name.
    pub(super) fn is_rearranged(&self, name: &str) -> bool {
        let change = self.placed.position(name).map(|place| &self.placed.changes().tensors[place]);
        change.is_some_and(|change| change.reshaped || change.computed)
    }

    /// The new values of the base's tensors, for `changed` ones among the placed. Any other keeps its name.
    pub(super) fn back(&self, changed: IndexMap<String, Tensor>) -> Result<IndexMap<String, Tensor>> {
        let mut restored = None;
        if changed.keys().any(|name| self.is_rearranged(name)) {
            let mut tuned = self.placed.emptied();
            for tensor in self.placed.tensors() {
                // Parts that are joined again must have one type.
                let values = changed.get(tensor.name()).unwrap_or(tensor).clone().named(tensor.name());
                tuned.push(if values.dtype().is_float() { values.unrounded(DType::F32)? } else { values })?;
            }
            restored = Some(tuned.apply(&self.rules.inverse(&self.start)?)?);
        }

        let mut result = IndexMap::default();
        for (name, values) in changed {
            match (restored.as_ref().filter(|_| self.is_rearranged(&name)), &self.sources(&name)[..]) {
                (Some(restored), sources) => {
                    for source in sources {
                        result.insert(source.name().into(), restored.tensor(source.name())?.clone());
                    }
                }
                (None, sources) => {
                    let own = sources.first().map_or(name.as_str(), |source| source.name());
                    if result.insert(own.into(), values).is_some() {
                        return Err(invalid!("two of the adapter's layers would both be merged into `{own}`"));
                    }
                }
            }
        }
        Ok(result)
    }
}
