//! Shards whose index is missing, but whose names show that they are all there.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use tensorkeep_core::base::{Result, Warning, malformed};

use super::join::adopt_extras;
use crate::{
    Contents, Format,
    folder::search::{Candidate, Listing, pattern},
};

/// How the name starts of the marker that one of several writers leaves, until their index is written.
pub const PART_MARKER: &str = ".tensorkeep-part-";

static SHARD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(.*-)([0-9]+)(-of-([0-9]+)\.\w+)$"));

/// The shards whose names differ only in their numbers.
struct Set<'a> {
    start: &'a str,
    end: &'a str,
    /// As the names have it, padded like the numbers.
    count: &'a str,
    names: BTreeMap<u64, &'a str>,
}

pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let mut sets = BTreeMap::new();
    for name in listing.numbered_weights() {
        let Some((_, [start, number, end, count])) = SHARD.captures(name).map(|found| found.extract()) else {
            continue;
        };
        let Ok(number) = number.parse() else { continue };
        let (_, set) = sets.entry((start, end)).or_insert((name, Set { start, end, count, names: BTreeMap::new() }));
        set.names.insert(number, name);
    }
    Ok(sets.into_values().map(|(first, set)| Candidate::new(first, move || set.read(first, listing))).collect())
}

impl Set<'_> {
    fn read(&self, first: &str, listing: &Listing<'_>) -> Result<Contents> {
        let refusal =
            |why: &str| malformed!("the folder has shards such as `{first}`, but their index is missing, {why}");
        if listing.names.iter().any(|name| name.starts_with(PART_MARKER)) {
            return Err(refusal("since the parts that write it are not all done, or not all of one checkpoint"));
        }
        // Some models have a shard 0 too, which their count leaves out.
        let count = self.count.parse().unwrap_or(u64::MAX);
        if let Some(number) = (1..=count).find(|number| !self.names.contains_key(number)) {
            let digits = self.count.len();
            return Err(refusal(&format!("and so is `{}{number:0digits$}{}`", self.start, self.end)));
        }

        let mut whole = Contents::new();
        for name in self.names.values() {
            let shard = listing.open(name)?;
            adopt_extras(&mut whole, &shard);
            for tensor in shard.tensors() {
                listing.opening.add(&mut whole, tensor.clone()).map_err(|error| shard.blame(error))?;
            }
        }
        whole.origin.own_files = self.names.values().copied().map(String::from).collect();
        whole.warn(Warning::NoIndex { shards: self.names.len() });
        whole.set_format(Format::Sharded);
        Ok(whole)
    }
}
