//! From a checkpoint and a target to a proposal: the rules that what they declare calls for, around those of inference.

use alloc::{format, vec, vec::Vec};
use core::mem;

use hashbrown::HashMap;
use tensorkeep_core::{base::ParamId, tensor::Tensor};

use super::{
    Slot,
    infer::{Doubt, Proposal, Target, Unsettled, only_doubts, propose_for_weights},
    rotary,
};
use crate::checkpoint::Checkpoint;

impl Checkpoint {
    /// Works out rules that give this checkpoint the names and shapes of `target`, whose values are ignored.
    pub fn fit(&self, target: &Checkpoint) -> Proposal {
        let ties = target.ties();
        let ids: HashMap<&str, ParamId> =
            ties.iter().zip(0..).flat_map(|(names, id)| names.iter().map(move |&name| (name, id.into()))).collect();
        let slot = |tensor: &Tensor| Slot {
            id: ids.get(tensor.name()).copied(),
            ..Slot::new(tensor.name(), tensor.dtype, tensor.shape.to_vec())
        };
        let slots: Vec<Slot> = target.tensors().iter().map(slot).collect();
        let model =
            Target { slots: &slots, convention: target.convention(), ignores_bookkeeping: false, allows_unused: false };
        let mut proposal = propose(self, &model, &|_| Vec::new());
        rotary::complete_fit(&mut proposal, self, target);
        proposal
    }
}

pub(crate) fn propose(checkpoint: &Checkpoint, target: &Target<'_>, unsettled: Unsettled<'_>) -> Proposal {
    #[cfg(feature = "std")]
    let decoding = crate::load::encoded::decoding(checkpoint, target.slots);
    #[cfg(not(feature = "std"))]
    let decoding = crate::Rules::new();
    if decoding.is_empty() {
        return propose_for_weights(checkpoint, target, unsettled);
    }
    let decoded = match checkpoint.apply(&decoding) {
        Ok(decoded) => decoded,
        Err(error) => {
            let question = format!("the weights need {}, which fails: {error}", decoding.calls().concat());
            return only_doubts(vec![Doubt::without_answers(question)], target);
        }
    };
    let mut proposal = propose_for_weights(&decoded, target, unsettled);
    // Answers name the decoded weights too.
    let answers = proposal.doubts.iter_mut().flat_map(|doubt| &mut doubt.answers).map(|answer| &mut answer.rules);
    for rules in answers.chain([&mut proposal.rules]) {
        *rules = decoding.clone().then(mem::take(rules));
    }
    proposal
}
