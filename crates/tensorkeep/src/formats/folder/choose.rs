//! Finding the checkpoint in a folder.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    sharded::{self, Index},
    split_gguf::Split,
    steps::{self, MANIFEST, Manifest},
};
use crate::{
    base::{ErrorKind, Result, malformed},
    checkpoint::Checkpoint,
    formats::{Opening, ReadAny},
    io::Folder,
};

pub(crate) const DISTRIBUTED: &str = ".metadata";

/// A folder holds tokenizers and configurations too, so here alone names count.
static WEIGHTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^[^.].*\.(safetensors|bin|pt|pth|pth\.tar|ckpt|pkl|jit|bpk|mpk|gguf|npz|npy)(\.gz)?$")
});
/// What the Hugging Face trainer saves beside a model.
static TRAINER_STATE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.(bin|pt|pth)$"));
static INDEX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[^.].*\.(safetensors|bin|pt)\.index(\.\w+)?\.json$"));
static SHARD: LazyLock<Regex> = LazyLock::new(|| pattern(r"-\d+-of-0*([2-9]|[1-9]\d+)\.\w+$"));

fn pattern(regex: &str) -> Regex {
    Regex::new(regex).expect("the pattern is valid")
}

pub(crate) fn read(folder: &dyn Folder, opening: &Opening, read_any: ReadAny<'_>) -> Result<Checkpoint> {
    let mut names = folder.list()?;
    names.sort();
    if let Some(manifest) = names
        .iter()
        .any(|name| name == MANIFEST)
        .then(|| Manifest::read(folder, MANIFEST, opening).transpose())
        .flatten()
    {
        return manifest?.merged(folder, opening, read_any);
    }
    let mut indexes = Vec::new();
    for name in names.iter().filter(|name| INDEX.is_match(name)) {
        let file = folder.require(name)?;
        indexes.push(Index::read(&file, opening).map_err(|error| error.in_file(file.name()))?);
    }
    let shards: hashbrown::HashSet<_> = indexes.iter().flat_map(Index::shards).collect();
    let is_weights = |name: &str| WEIGHTS.is_match(name) && !TRAINER_STATE.is_match(name) && !shards.contains(name);
    let (strays, weights): (Vec<_>, Vec<_>) =
        names.iter().filter(|name| is_weights(name)).partition(|name| SHARD.is_match(name));
    let described = names.iter().filter(|name| INDEX.is_match(name) || *name == DISTRIBUTED);
    let candidates: Vec<_> = described.chain(weights).collect();

    if let Some(split) = Split::choose(&strays, &candidates)? {
        return split.read(folder, opening, read_any);
    }

    match (&candidates[..], indexes.first()) {
        ([_], Some(index)) => sharded::read(index, folder, opening, read_any),
        #[cfg(feature = "pytorch")]
        ([only], None) if *only == DISTRIBUTED => super::distributed::read(folder, opening),
        ([only], None) => read_any(&folder.require(only)?),
        ([], _) if let Some(latest) = steps::list(folder, opening)?.into_iter().next() => {
            latest.manifest?.merged(&*folder.child(&latest.name)?, opening, read_any)
        }
        ([], _) => Err(match strays.first() {
            Some(shard) => malformed!("the folder has shards such as `{shard}`, but their index is missing"),
            None => ErrorKind::NotACheckpoint { looks_like: Some("a folder without weights") }.into(),
        }),
        _ => Err(ErrorKind::SeveralCheckpoints { names: candidates.into_iter().cloned().collect() }.into()),
    }
}
