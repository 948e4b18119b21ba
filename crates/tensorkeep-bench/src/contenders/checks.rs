//! Statistics and diffs, and what they are measured against.

use std::path::Path;

use anyhow::{Result, ensure};
use tensorkeep::{Checkpoint, Tolerance};

use super::{Contender, check_total};
use crate::clock::{Sample, timed};
use crate::input;

pub(crate) const VERIFY: Contender = Contender::new("baseline: verify", |input| {
    let (verification, sample) = timed(|| Ok(Checkpoint::open(input)?.verify()?))?;
    check_total(input, |_| 1, verification.checked.len())?;
    Ok(sample)
});

pub(crate) const STATS: Contender = Contender::ours(|input| {
    let (stats, sample) = timed(|| Ok(Checkpoint::open(input)?.stats()?))?;
    let counted: u64 = stats.iter().flatten().flat_map(|stats| &stats.histogram).sum();
    ensure!(counted > 0, "no value was counted");
    check_total(input, |_| 1, stats.iter().flatten().count())?;
    Ok(sample)
});

pub(crate) const DIFF_WITH_BF16: Contender = Contender::ours(|input| diff(input, &input::BF16.path()?));
pub(crate) const DIFF_WITH_ITSELF: Contender = Contender::ours(|input| diff(input, input));

pub(crate) const OPEN_TWICE: Contender = Contender::new("baseline: open both", |input| {
    Ok(timed(|| Ok((Checkpoint::open(input)?, Checkpoint::open(input)?)))?.1)
});

fn diff(first: &Path, second: &Path) -> Result<Sample> {
    let (diff, sample) =
        timed(|| Ok(Checkpoint::open(first)?.diff(&Checkpoint::open(second)?, Tolerance::default())?))?;
    check_total(first, |_| 1, diff.same + diff.different.len())?;
    Ok(sample)
}
