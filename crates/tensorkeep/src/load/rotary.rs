//! Whether a checkpoint's query and key rows are in the order that a model's rotary encoding expects.
//!
//! Either order fits by name and shape, so this comes after those are settled. It takes both sides to tell.

use alloc::{string::String, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Convention, Result, Rotary, RotaryOrder, Warning},
    tensor::Tensor,
};

use super::{infer::Proposal, script::Script};
use crate::{checkpoint::Checkpoint, rules::Rules};

/// What a comparison of the two sides found.
#[derive(Default)]
pub(super) struct Findings {
    /// The tensors whose rows are in the other order, each with the reordering that cures it.
    pub(super) misordered: Vec<(String, Rotary)>,
    /// There are rotary rows, and a side doesn't show their order.
    pub(super) warning: Option<Warning>,
}

impl Findings {
    /// Compares the tensors of `checkpoint` that a model has `found` with the order that it expects, if it says.
    pub(super) fn of_load<'a>(
        checkpoint: &Checkpoint,
        found: impl Iterator<Item = &'a Tensor>,
        expected: Option<RotaryOrder>,
    ) -> Self {
        let taken: HashSet<&str> = found.map(Tensor::name).collect();
        let is_rotary = |tensor: &&Tensor| tensor.layout.rotary().is_some() && taken.contains(tensor.name());
        let tensors: Vec<&Tensor> = checkpoint.tensors().iter().filter(is_rotary).collect();

        let mut findings = Self::default();
        for tensor in &tensors {
            findings.compare(tensor, expected);
        }
        // A checkpoint of Burn's convention was saved by such a model.
        let is_foreign = checkpoint.convention() != Some(Convention::Burn);
        if tensors.is_empty() && expected.is_some() && is_foreign {
            findings.warning = Some(Warning::RotaryRows { checkpoint: None, model: expected });
        }
        findings
    }

    /// Compares the tensors that have one name in `checkpoint` and in `target`.
    fn of_fit(checkpoint: &Checkpoint, target: &Checkpoint) -> Self {
        let mut findings = Self::default();
        for tensor in checkpoint.tensors() {
            if let Some(wanted) = target.get(tensor.name())
                && (tensor.layout.rotary().is_some() || wanted.layout.rotary().is_some())
            {
                findings.compare(tensor, wanted.layout.known_rotary().map(|rotary| rotary.order));
            }
        }
        findings
    }

    fn compare(&mut self, tensor: &Tensor, expected: Option<RotaryOrder>) {
        match (tensor.layout.known_rotary(), expected) {
            (Some(found), Some(expected)) if found.order == expected => {}
            (Some(found), Some(_)) => self.misordered.push((tensor.name().into(), found.reversed())),
            (found, model) => {
                self.warning = Some(Warning::RotaryRows { checkpoint: found.map(|rotary| rotary.order), model });
            }
        }
    }

    /// The rules that reorder the misordered tensors of `checkpoint`.
    pub(super) fn cure(&self, checkpoint: &Checkpoint) -> Result<Rules> {
        let mut script = Script::new(checkpoint.clone());
        script.each(self.misordered.iter().cloned(), |rules, pattern, &rotary| rules.rotary(pattern, rotary))?;
        Ok(script.rules)
    }
}

/// Adds what rotary rows call for to a proposal that takes `source` to `target`.
pub(super) fn complete_fit(proposal: &mut Proposal, source: &Checkpoint, target: &Checkpoint) {
    let Ok(result) = source.apply(&proposal.rules) else { return };
    let findings = Findings::of_fit(&result, target);
    match findings.cure(&result) {
        Ok(cure) => proposal.rules = core::mem::take(&mut proposal.rules).then(cure),
        Err(_) => proposal.unmatched.extend(findings.misordered.into_iter().map(|(name, _)| name)),
    }
    proposal.warnings.extend(findings.warning);
}
