//! The weights that are to go in a folder.

use super::names::Names;
use crate::{
    base::Result,
    checkpoint::Checkpoint,
    files::SaveOptions,
    formats::{
        Format, Omission, Saved,
        folder::sharded::{Seal, SealedShard, Shards},
    },
};

/// For parts, and `Format::Sharded`, when no size is given.
const DEFAULT_SHARD_SIZE: u64 = 5_000_000_000;

pub(super) struct Weights {
    pub(super) shards: Shards,
    pub(super) names: Names,
}

impl Weights {
    pub(super) fn new(options: &SaveOptions, checkpoint: &Checkpoint, omitted: &mut Vec<Omission>) -> Result<Self> {
        let stored = options.stored(checkpoint, Format::Sharded)?;
        let shards = Shards::divide(&stored, options.max_shard_size.unwrap_or(DEFAULT_SHARD_SIZE), omitted)?;
        Ok(Self { shards, names: Names::MODEL })
    }

    pub(super) fn usual_names(&self) -> Vec<String> {
        self.names.usual_shards(self.shards.files.len())
    }

    /// Makes every check that writing them would, and counts their bytes.
    pub(super) fn rehearse(&self) -> Result<Saved> {
        let mut saved = Saved::default();
        let mut shards = Vec::new();
        for (shard, name) in self.shards.files.iter().zip(self.usual_names()) {
            saved.add(SaveOptions::new().write(shard, Format::Safetensors, None)?);
            shards.push(SealedShard { name, seal: Seal::BLANK });
        }
        saved.bytes += self.shards.index(&shards)?.len() as u64;
        Ok(saved)
    }
}
