//! Writing files of weights one after another, as one save.

use tensorkeep_core::{
    base::{Progress, Result, Watch},
    io::Sink,
};
use tensorkeep_formats::{
    Contents,
    folder::sharded::{Seal, SealedShard},
};

use super::{parts::Part, weights::Weights};
use crate::files::{Saved, save::plan::tensor_bytes};

/// It reports the progress of all its files as one, and adds up what they did.
pub(super) struct Writer<'a> {
    watch: &'a Watch,
    /// As it stood at the end of the last file.
    progress: Progress,
    pub(super) saved: Saved,
}

impl<'a> Writer<'a> {
    /// For a save that will write all of `components`, or one `part` of each.
    pub(super) fn new(watch: &'a Watch, components: &[Weights<'_>], part: Option<Part>) -> Self {
        let part = part.unwrap_or(Part::WHOLE);
        let total = components.iter().flat_map(|weights| part.share(&weights.shards.files)).map(tensor_bytes).sum();
        Self { watch, progress: Progress { done: 0, total }, saved: Saved::default() }
    }

    /// Writes a `shard` of `weights` to `file`, which will have the name `name`.
    pub(super) fn write(
        &mut self,
        weights: &Weights<'_>,
        shard: &Contents,
        name: &str,
        file: &mut dyn Sink,
    ) -> Result<SealedShard> {
        let Progress { done, total } = self.progress;
        let report = |within: Progress| self.watch.advance(Progress { done: total.min(done + within.done), total });
        let written = weights.plan.write(shard, Some(file), &report)?;
        let seal = Seal::of(&written);
        self.saved.add(written);
        self.progress.done += tensor_bytes(shard);
        Ok(SealedShard { name: name.into(), seal })
    }
}
