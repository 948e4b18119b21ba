//! One part of a training step, from the files that its ranks wrote. See docs/training.md.

use std::collections::BTreeMap;

use serde::Deserialize;
use tensorkeep_core::base::{Error, IndexMap, Result, malformed};

use super::Tiling;
use crate::{Contents, Opening};

/// The key in a file's metadata that says which of its tensors are shards, and of what.
const SHARDS: &str = "shards";

#[derive(Deserialize)]
struct Shard {
    /// Of the whole tensor.
    shape: Vec<usize>,
    offsets: Vec<usize>,
}

/// The values are those of the first file.
pub(crate) fn join(files: Vec<Contents>, opening: &Opening) -> Result<Contents> {
    let mut joined = Contents::new();
    let mut sharded: IndexMap<&str, Tiling> = IndexMap::default();
    for file in &files {
        let shards: BTreeMap<String, Shard> = serde_json::from_str(file.metadata.get(SHARDS).map_or("{}", |text| text))
            .map_err(|error| malformed!("its list of shards can't be read: {error}"))?;
        for tensor in file.tensors() {
            let Some(shard) = shards.get(tensor.name()) else {
                opening.add(&mut joined, tensor.clone())?;
                continue;
            };
            let mut add = || {
                let empty = Tiling::new(tensor.dtype, shard.shape.as_slice().into())?;
                let tiling = sharded.entry(tensor.name()).or_insert(empty);
                if tiling.shape[..] != shard.shape[..] {
                    return Err(malformed!("its ranks disagree on its shape"));
                }
                tiling.add(shard.offsets.as_slice().into(), tensor.clone(), &opening.index)
            };
            add().map_err(|error: Error| error.at_tensor(tensor.name()))?;
        }
    }
    for (name, tiling) in sharded {
        let whole = tiling.finish(&opening.index, |missing| malformed!("{missing} elements are in no rank's shard"));
        opening.add(&mut joined, whole.map_err(|error| error.at_tensor(name))?.named(name))?;
    }
    if let Some(first) = files.into_iter().next() {
        (joined.values, joined.convention) = (first.values, first.convention);
    }
    Ok(joined)
}
