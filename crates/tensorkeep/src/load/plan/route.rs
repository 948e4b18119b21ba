//! The way that a load takes, to follow with other values or backwards.

use alloc::{string::String, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Result, invalid},
    tensor::Tensor,
};

use super::{
    lookup::Lookup,
    options::Habits,
    orientation::Orientations,
    planner::Plan,
    report::{RecordError, Report},
};
use crate::{
    checkpoint::Checkpoint,
    load::{Slot, module::ModuleRecord},
    rules::{Rule, Rules},
};

/// The whole way from a checkpoint's tensors to a model's parameters: the record's rules, those that are inferred, and
/// the cuts and turns of the [`Plan`]. Making one reads no tensor.
#[derive(Debug)]
pub struct Route<'a> {
    pub(super) slots: &'a [Slot],
    /// The checkpoint before the rules.
    pub(super) original: Checkpoint,
    pub(super) rules: Rules,
    /// The checkpoint after them.
    pub(super) loaded: Checkpoint,
    /// For each slot, what it takes from `loaded`.
    pub(super) taken: Vec<Option<Taken>>,
    /// The paths of the parameters that have no tensor, and are not outside the record's group.
    pub(super) missing: HashSet<String>,
}

/// A parameter's tensor, or its part of a fused one.
#[derive(Debug)]
pub(super) struct Taken {
    pub(super) tensor: Tensor,
    /// Whether the parameter holds it transposed.
    pub(super) is_turned: bool,
}

impl<'a> Route<'a> {
    /// The route of the load of `source`, which must be one that its options accept.
    pub fn new(source: &ModuleRecord, slots: &'a [Slot], habits: Habits) -> Result<Self, RecordError> {
        let Report { inferred, applied, wrong_shapes, missing, .. } =
            Plan::new(source, slots, habits)?.accepted()?.report;
        let source = source.checkpoint()?;
        let (original, rules) = past_new_weights(source.original(), source.history.rules.clone().then(inferred))?;
        let loaded = original.apply(&rules)?;

        let found = Lookup::new(&loaded, slots).tensors;
        let pairs = slots.iter().zip(&found).filter_map(|(slot, tensor)| Some((slot, tensor.as_ref()?)));
        let orientations = Orientations::new(loaded.convention(), &pairs.collect::<Vec<_>>());
        // A parameter that was skipped for its shape, such as a resized head, still has its place in the checkpoint.
        let placed: HashSet<String> =
            applied.into_iter().chain(wrong_shapes.into_iter().map(|skipped| skipped.name)).collect();
        let take = |(slot, tensor): (&Slot, Option<Tensor>)| {
            let tensor = tensor.filter(|_| placed.contains(&slot.path))?;
            let is_linear_weight = slot.orientation.is_some() && tensor.shape.len() == 2;
            let is_turned = is_linear_weight && orientations.of(slot, &tensor) != slot.orientation;
            Some(Taken { tensor, is_turned })
        };
        let taken = slots.iter().zip(found).map(take).collect();
        Ok(Self { slots, original, rules, loaded, taken, missing: missing.into_iter().collect() })
    }

    /// The checkpoint that it starts from, before the record's rules, bar a `dequantize` or `lora` at their start.
    pub fn original(&self) -> &Checkpoint {
        &self.original
    }

    /// The names, in the [original](Self::original), of the tensors that a slot's value is made from.
    pub fn sources(&self, slot: usize) -> &[String] {
        let taken = self.taken.get(slot).and_then(Option::as_ref);
        let place = taken.and_then(|taken| self.loaded.position(taken.tensor.name()));
        place.map_or(&[], |place| &self.loaded.changes().tensors[place].sources)
    }

    /// For each slot, what it would take if the original's tensors had other values, such as an optimizer's moments.
    ///
    /// `values` gives a tensor of the same shape for each that it replaces. Casts are left out.
    pub fn carry(&self, values: impl Fn(&Tensor) -> Option<Tensor>) -> Result<Vec<Option<Tensor>>> {
        let mut replaced = self.original.emptied();
        for tensor in self.original.tensors() {
            let new = values(tensor).unwrap_or_else(|| tensor.clone());
            if new.shape != tensor.shape {
                let misfit = invalid!("it is {:?}, but its replacement is {:?}", tensor.shape, new.shape);
                return Err(misfit.at_tensor(tensor.name()));
            }
            replaced.push(with_values(tensor, new))?;
        }
        let mut rules = self.rules.clone();
        rules.0.retain(|rule| !matches!(rule, Rule::Cast(_)));
        // A constant that is added to a weight changes neither its gradient nor its place.
        #[cfg(feature = "std")]
        rules.0.retain(|rule| !matches!(rule, Rule::Add { .. }));
        if let Some(rule) = rules.0.iter().find(|rule| rule.computes()) {
            return Err(invalid!(
                "the rule `{rule}` computes new weights, so other tensors can't be mapped through it"
            ));
        }

        let found = Lookup::new(&replaced.apply(&rules)?, self.slots).tensors;
        let turn = |(taken, tensor): (&Option<Taken>, Option<Tensor>)| match (taken, tensor) {
            (Some(taken), Some(tensor)) if taken.is_turned => tensor.permute(&[1, 0]).map(Some),
            (Some(_), tensor) => Ok(tensor),
            (None, _) => Ok(None),
        };
        self.taken.iter().zip(found).map(turn).collect()
    }
}

/// Dequantizing and merging give a model that the same code loads, so a route starts after those that come first.
fn past_new_weights(checkpoint: &Checkpoint, mut rules: Rules) -> Result<(Checkpoint, Rules)> {
    #[cfg(feature = "std")]
    let count = rules.0.iter().take_while(|rule| matches!(rule, Rule::Dequantize(_) | Rule::Lora(_))).count();
    #[cfg(not(feature = "std"))]
    let count = 0;
    let others = Rules(rules.0.split_off(count));
    Ok((checkpoint.apply(&rules)?.restarted(), others))
}

/// `values`, with the name of `original` and all that is known of it.
pub(super) fn with_values(original: &Tensor, values: Tensor) -> Tensor {
    Tensor { name: original.name.clone(), id: original.id, layout: original.layout.clone(), ..values }
}
