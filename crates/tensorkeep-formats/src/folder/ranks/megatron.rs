//! Megatron's `torch_dist` folders: a distributed checkpoint, and beside it a file of all that is not sharded.

use tensorkeep_core::base::Result;

use crate::{
    Contents, Value,
    folder::{
        choose,
        search::{Candidate, Listing},
    },
};

pub(crate) const COMMON: &str = "common.pt";
const LATEST: &str = "latest_checkpointed_iteration.txt";

/// The iteration that a run's folder names as its latest.
pub(crate) fn find_latest<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let Some(latest) = listing.read_line(LATEST)? else { return Ok(Vec::new()) };
    // The one word that it can hold instead of a number is `release`, which is a folder's name.
    let folder = latest.parse::<u64>().map_or(latest, |iteration| format!("iter_{iteration:07}"));
    Ok(vec![Candidate::new(LATEST, move || choose::read_subfolder(listing, &folder))])
}

/// Adds the iteration, the arguments and the rest of what every rank has alike.
pub(crate) fn add_common(listing: &Listing<'_>, checkpoint: &mut Contents) -> Result<()> {
    if !listing.has(COMMON) {
        return Ok(());
    }
    let common = listing.open(COMMON)?;
    for tensor in common.tensors() {
        listing.opening.add(checkpoint, tensor.clone())?;
    }
    checkpoint.origin.add_classes(&common.origin);
    if let Value::Map(entries) = common.values {
        for (key, value) in entries {
            checkpoint.values.push_entry(&key, value);
        }
    }
    Ok(())
}
