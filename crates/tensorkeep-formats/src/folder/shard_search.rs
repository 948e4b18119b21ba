//! Finding the indexes of shards in a folder.

use std::sync::LazyLock;

use regex::Regex;
use tensorkeep_core::base::Result;

use super::{
    search::{Candidate, Listing, pattern},
    sharded::{self, Index},
};

static INDEX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[^.].*\.(safetensors|bin|pt)\.index(\.\w+)?\.json$"));

pub(crate) fn with_index<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let mut candidates = Vec::new();
    for name in listing.names.iter().filter(|name| INDEX.is_match(name)) {
        let file = listing.folder.require(name)?;
        let index = Index::read(&file, listing.opening).map_err(|error| error.in_file(file.name()))?;
        // A lone shard is a whole checkpoint, but beside an index it is one that a save is adding or removing.
        let lone = listing.whole_weights().filter(|name| name.contains("-00001-of-00001."));
        let shards: Vec<String> = index.shards().chain(lone).map(String::from).collect();
        let open = move || sharded::read(&index, listing.folder, listing.opening, listing.read_any);
        candidates.push(Candidate::new(name, open).with_members(shards));
    }
    Ok(candidates)
}
