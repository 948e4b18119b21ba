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

use alloc::{string::String, vec, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{Tensor, read},
};

use self::{
    profile::{TOLERANCE, error, finite, profiles},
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
        let mut unchecked: Vec<usize> = self.links.iter().flat_map(link::Link::pairs).map(|pair| pair.target).collect();
        unchecked.dedup();
        let (mut places, mut pairs) = (Vec::new(), Vec::new());
        for place in unchecked {
            let wanted = self.targets[place].tensor;
            let made = result.tensor(wanted.name())?;
            if made.shape() == wanted.shape() {
                places.push(place);
                pairs.push([made.clone().cast(DType::F32)?, wanted.clone().cast(DType::F32)?]);
            }
        }
        let mut holds = vec![false; self.targets.len()];
        for (place, squared_distance) in places.into_iter().zip(squared_distances(&pairs)?) {
            holds[place] = error(squared_distance, self.targets[place].scale) <= TOLERANCE;
        }
        self.links.retain(|link| link.pairs().iter().all(|pair| holds[pair.target]));
        Ok(())
    }
}

/// All in one stream, since starting one costs more than reading a small tensor.
fn squared_distances(pairs: &[[Tensor; 2]]) -> Result<Vec<f64>> {
    let rows: Vec<_> = pairs.iter().map(<[Tensor; 2]>::each_ref).collect();
    let mut distances = vec![0.0; pairs.len()];
    read::side_by_side(&rows, read::Coverage::ViewedBytes, |part, [ours, theirs]| {
        let values = ours.as_chunks().0.iter().zip(theirs.as_chunks().0);
        distances[part.index] += values.map(|(&ours, &theirs)| (finite(ours) - finite(theirs)).powi(2)).sum::<f64>();
        Result::<()>::Ok(())
    })?;
    Ok(distances)
}
