//! Cutting a checkpoint into shards.

use std::collections::BTreeMap;

use tensorkeep_core::{
    base::{Result, Warning},
    tensor::Tensor,
};

use super::{
    index::{self, Index},
    seal::SealedShard,
};
use crate::{
    Contents,
    common::carried::{self, Native},
};

/// A checkpoint cut into files, which have no names yet.
pub struct Shards {
    pub files: Vec<Contents>,
    /// For the index. It carries what spans shards, such as ties and values.
    metadata: BTreeMap<String, String>,
}

impl Shards {
    /// Fills each shard in order up to `max_bytes` of tensors. A larger tensor gets a shard to itself.
    pub fn divide(checkpoint: &Contents, max_bytes: u64, warnings: &mut Vec<Warning>) -> Result<Self> {
        let mut files = Vec::new();
        let mut tensors = checkpoint.tensors().iter().peekable();
        while let Some(first) = tensors.next() {
            let mut shard = empty_shard(checkpoint);
            let mut room = max_bytes.saturating_sub(first.byte_len());
            shard.push(first.clone())?;
            while let Some(tensor) = tensors.next_if(|tensor| tensor.byte_len() <= room) {
                room -= tensor.byte_len();
                shard.push(tensor.clone())?;
            }
            files.push(shard);
        }
        let metadata = carried::pack(checkpoint, Native { ids: true, values: false }, warnings)?.with_crcs([])?;
        Ok(Self { files, metadata })
    }

    /// One file, which carries all that an index would.
    pub fn whole(checkpoint: Contents) -> Self {
        Self { files: vec![checkpoint], metadata: BTreeMap::new() }
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.files.iter().flat_map(Contents::tensors)
    }

    /// The bytes of the index, for when the files have been `written`, in their order.
    pub fn index(&self, written: &[SealedShard]) -> Result<Vec<u8>> {
        let mut weight_map = Vec::new();
        for (file, shard) in self.files.iter().zip(written) {
            weight_map.extend(file.tensors().iter().map(|tensor| (tensor.name().into(), shard.name.clone())));
        }
        index::write(weight_map, &self.metadata, self.tensors().map(Tensor::byte_len).sum(), written)
    }

    /// Whether `index` lists the same tensors, in as many shards, with the same values and metadata.
    pub fn are_listed_by(&self, index: &Index) -> bool {
        let listed = index.weight_map.iter().map(|(tensor, _)| tensor.as_str());
        listed.eq(self.tensors().map(Tensor::name))
            && index.shards().count() == self.files.len()
            && index.metadata.iter().all(|(key, text)| self.metadata.get(key) == Some(text))
    }
}

fn empty_shard(whole: &Contents) -> Contents {
    let mut shard = Contents::new();
    shard.convention = whole.convention;
    shard.metadata = whole.metadata.clone();
    // So that a tensor which can't be saved is blamed on the file that it came from.
    shard.origin.file = whole.origin.file.clone();
    shard
}
