//! Inferring the rules that make a checkpoint fit a model.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, ensure};
use tensorkeep::{Checkpoint, Proposal};

use super::Contender;
use crate::clock::{Sample, timed};
use crate::names::{self, Pair};

pub(crate) const RENAMED: Contender = Contender::ours(|input| {
    let (Proposal { unmatched, doubts, .. }, sample) = fit(input, &names::renamed())?;
    ensure!(unmatched.is_empty(), "{} tensors have no match: {doubts:?}", unmatched.len());
    Ok(sample)
});

/// No short list of rules exists, and the time is that of finding so.
pub(crate) const IRREGULAR: Contender = Contender::ours(|input| Ok(fit(input, &names::irregular())?.1));

/// Fails if the proposal claims a match that is wrong.
fn fit(input: &Path, pairs: &[Pair]) -> Result<(Proposal, Sample)> {
    let (source, target) = (Checkpoint::open(input)?, names::target(pairs)?);
    let (proposal, sample) = timed(|| Ok(source.fit(&target)))?;

    let (fitted, unmatched) = (source.apply(&proposal.rules)?, proposal.unmatched.iter().collect::<HashSet<_>>());
    for (position, Pair { wanted, .. }) in
        pairs.iter().enumerate().filter(|(_, pair)| !unmatched.contains(&pair.wanted))
    {
        ensure!(fitted.tensor(wanted)?.read()?.as_slice::<f32>()?[0] == position as f32, "{wanted} has a wrong match");
    }
    Ok((proposal, sample))
}
