//! Writing shards one after another, as one save.

use super::weights::Weights;
use crate::{
    base::Result,
    checkpoint::Checkpoint,
    files::SaveOptions,
    formats::{
        Progress, Saved,
        folder::sharded::{Seal, SealedShard},
    },
    io::Sink,
    tensor::Tensor,
};

/// It reports the progress of all its shards as one, and adds up what they did.
pub(super) struct ShardWriter<'a> {
    options: &'a SaveOptions,
    weights: &'a Weights,
    /// As it stood at the end of the last shard.
    progress: Progress,
    pub(super) saved: Saved,
}

impl<'a> ShardWriter<'a> {
    /// For a save that will write `shards`, which are some or all of `weights`.
    pub(super) fn new<'b>(
        options: &'a SaveOptions,
        weights: &'a Weights,
        shards: impl IntoIterator<Item = &'b Checkpoint>,
    ) -> Self {
        let total = shards.into_iter().map(tensor_bytes).sum();
        Self { options, weights, progress: Progress { done: 0, total }, saved: Saved::default() }
    }

    /// Writes `shard` to `file`, which will have the name `name`.
    pub(super) fn write(&mut self, shard: &Checkpoint, name: &str, file: &mut dyn Sink) -> Result<SealedShard> {
        let before = self.progress;
        let report = self.options.progress.clone();
        let options = self
            .weights
            .file_options(self.options)
            .progress(move |within| report(Progress { done: before.done + within.done, total: before.total }));

        let saved = options.write(shard, self.weights.format, Some(file))?;
        let seal = Seal::of(&saved);
        self.saved.add(saved);
        self.progress.done += tensor_bytes(shard);
        Ok(SealedShard { name: name.into(), seal })
    }
}

fn tensor_bytes(shard: &Checkpoint) -> u64 {
    shard.tensors().iter().map(Tensor::byte_len).sum()
}
