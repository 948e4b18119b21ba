//! Working out rules from two checkpoints that hold the same weights.
//!
//! Each side is read once for its tensors' `profile`s. The `search` compares those: whole tensors first, then the parts
//! of `fused` ones. `writing` turns what it links into rules, and a last pass checks their result value by value.

mod fused;
mod lines;
mod link;
mod peers;
mod profile;
mod search;
mod wholes;
mod writing;

use alloc::{string::String, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{Tensor, read},
};

use self::{
    profile::{Profile, TOLERANCE, error, finite, profiles},
    search::Search,
};
use crate::{checkpoint::Checkpoint, load::infer::Proposal};

impl Checkpoint {
    /// Like [`fit`](Self::fit), for a `target` that holds the same weights, perhaps cast or quantized.
    ///
    /// The values settle each name, transposition, split, join and rotary order, and the rules then serve for every
    /// fine-tune of the model. Names only choose between tensors of the same values. Both checkpoints are streamed
    /// twice, and a tensor counts as matched only once the rules have given its values.
    pub fn fit_by_values(&self, target: &Checkpoint) -> Result<Proposal> {
        let (sources, targets) = (profiles(self)?, profiles(target)?);
        for (checkpoint, profiles) in [(self, &sources), (target, &targets)] {
            if profiles.is_empty() {
                return Err(checkpoint.blame(invalid!("it has no values to fit by")));
            }
        }
        let mut search = Search::run(&sources, &targets);
        if search.rivals.iter().any(|rivals| !rivals.is_empty()) {
            search.choose_among_rivals(&self.sources_by_name(target)?);
        }
        let result = search.script(self)?.checkpoint;
        search.keep_confirmed(&result)?;

        let mut proposal = Proposal::default();
        if !search.links.is_empty() {
            proposal.rules = search.script(self)?.finish(target.convention())?.rules;
        }
        let pairs = search.links.iter().flat_map(link::Link::pairs);
        let made: HashSet<&str> = pairs.map(|pair| targets[pair.target].name()).collect();
        let names = target.tensors().iter().map(Tensor::name);
        proposal.unmatched = names.filter(|name| !made.contains(name)).map(String::from).collect();
        Ok(proposal)
    }

    /// For each tensor of `target` that names and shapes settle, the tensor that it would be made from.
    fn sources_by_name(&self, target: &Checkpoint) -> Result<HashMap<String, String>> {
        let proposal = self.fit(target);
        let unmatched: HashSet<&String> = proposal.unmatched.iter().collect();
        let result = self.restarted().apply(&proposal.rules)?;
        let settled = result.changes().tensors.iter().filter(|change| !unmatched.contains(&change.name));
        Ok(settled.map(|change| (change.name.clone(), change.sources[0].clone())).collect())
    }
}

impl Search<'_> {
    /// Gives up the links whose tensors in `result` don't have the target's values after all.
    fn keep_confirmed(&mut self, result: &Checkpoint) -> Result<()> {
        let mut confirmed = Vec::new();
        for link in core::mem::take(&mut self.links) {
            let mut places: Vec<usize> = link.pairs().iter().map(|pair| pair.target).collect();
            places.dedup();
            let mut holds = true;
            for wanted in places.into_iter().map(|place| &self.targets[place]) {
                holds = holds && has_values_of(result.tensor(wanted.name())?, wanted)?;
            }
            if holds {
                confirmed.push(link);
            }
        }
        self.links = confirmed;
        Ok(())
    }
}

fn has_values_of(made: &Tensor, wanted: &Profile<'_>) -> Result<bool> {
    if made.shape() != wanted.shape() {
        return Ok(false);
    }
    let mut squared_distance = 0.0;
    let pair = [made.clone().cast(DType::F32)?, wanted.tensor.clone().cast(DType::F32)?];
    read::side_by_side(&[pair.each_ref()], read::Coverage::ViewedBytes, |_, [ours, theirs]| {
        let pairs = ours.as_chunks().0.iter().zip(theirs.as_chunks().0);
        squared_distance += pairs.map(|(&ours, &theirs)| (finite(ours) - finite(theirs)).powi(2)).sum::<f64>();
        Result::<()>::Ok(())
    })?;
    Ok(error(squared_distance, wanted.scale) <= TOLERANCE)
}
