//! From a checkpoint and a target to a proposal: the rules that what they declare calls for, around those of inference.

use alloc::{format, string::String, vec, vec::Vec};
use core::mem;

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{ParamId, Warning},
    tensor::Tensor,
};

use super::{
    Slot, declared,
    infer::{Doubt, Proposal, Target, Unsettled, only_doubts, propose_for_weights},
    meaning::{Expected, Findings},
    script::Script,
};
use crate::checkpoint::Checkpoint;

impl Checkpoint {
    /// Works out rules that give this checkpoint the names and shapes of `target`, whose values are ignored.
    pub fn fit(&self, target: &Checkpoint) -> Proposal {
        // A target in some writer's own form is reached by way of the usual one.
        let plain = Some(declared::plain_rows(target, &slots_of(self))).filter(|rules| !rules.is_empty());
        let detour =
            plain.and_then(|rules| Some((target.restarted().apply(&rules).ok()?, rules.inverse(target).ok()?)));
        let Some((usual, back)) = detour else { return self.fit_directly(target) };
        let mut proposal = self.fit_directly(&usual);
        proposal.rules = proposal.rules.then(back);
        let sources =
            |name: &String| usual.position(name).map_or(&[][..], |place| &usual.changes().tensors[place].sources);
        proposal.unmatched = proposal.unmatched.iter().flat_map(sources).cloned().collect();
        proposal
    }

    /// Works out rules that give some of its tensors the names and shapes of `slots`, whatever becomes of the others.
    #[cfg(feature = "std")]
    pub(crate) fn fit_part(&self, slots: &[Slot]) -> Proposal {
        let part = Target { slots, convention: None, ignores_bookkeeping: true, allows_unused: true };
        propose(self, &part, &|_| Vec::new(), &|_| Findings::default())
    }

    fn fit_directly(&self, target: &Checkpoint) -> Proposal {
        let slots = slots_of(target);
        let model =
            Target { slots: &slots, convention: target.convention(), ignores_bookkeeping: false, allows_unused: false };
        let meanings = |placed: &Checkpoint| {
            let with_target = |tensor| Some((tensor, Expected::of(target.get(Tensor::name(tensor))?)));
            Findings::of(placed, &placed.tensors().iter().filter_map(with_target).collect::<Vec<_>>(), false)
        };
        propose(self, &model, &|_| Vec::new(), &meanings)
    }
}

fn slots_of(checkpoint: &Checkpoint) -> Vec<Slot> {
    let ties = checkpoint.ties();
    let ids: HashMap<&str, ParamId> =
        ties.iter().zip(0..).flat_map(|(names, id)| names.iter().map(move |&name| (name, id.into()))).collect();
    let slot = |tensor: &Tensor| Slot {
        id: ids.get(tensor.name()).copied(),
        ..Slot::new(tensor.name(), tensor.dtype, tensor.shape.to_vec())
    };
    checkpoint.tensors().iter().map(slot).collect()
}

/// `meanings` compares a checkpoint that has the target's names with what the target expects.
pub(super) fn propose(
    checkpoint: &Checkpoint,
    target: &Target<'_>,
    unsettled: Unsettled<'_>,
    meanings: &dyn Fn(&Checkpoint) -> Findings,
) -> Proposal {
    let failed = |question| only_doubts(vec![Doubt::without_answers(question)], target);
    let mut prepared = Script::new(checkpoint.restarted());
    for step in declared::STEPS {
        let rules = step(&prepared.checkpoint, target.slots);
        if let Err(error) = prepared.push(rules.clone()) {
            return failed(format!("the weights need {}, which fails: {error}", rules.calls().concat()));
        }
    }
    let given = prepared.checkpoint.restarted();
    let mut proposal = propose_for_weights(&given, target, unsettled);
    let completed = given.apply(&proposal.rules).and_then(|placed| {
        let is_new = |warning: &&Warning| !checkpoint.warnings().contains(warning);
        proposal.warnings = placed.warnings().iter().filter(is_new).cloned().collect();
        meanings(&placed).complete(&mut proposal, &given, &placed)
    });
    if let Err(error) = completed {
        return failed(format!("the inferred rules fail: {error}"));
    }
    // Answers name the prepared weights too. Preparing them twice changes nothing.
    let answers = proposal.doubts.iter_mut().flat_map(|doubt| &mut doubt.answers).map(|answer| &mut answer.rules);
    for rules in answers.chain([&mut proposal.rules]) {
        *rules = prepared.rules.clone().then(mem::take(rules));
    }
    proposal
}
