//! Where to look, when a folder has no weights of its own.

use super::search::Listing;
use crate::base::{Error, unsupported};

/// The file that names the components of a diffusers pipeline.
pub(crate) const PIPELINE_INDEX: &str = "model_index.json";

/// An error that says where the weights are, if that is known.
pub(super) fn refusal(listing: &Listing<'_>) -> Option<Error> {
    if listing.has(PIPELINE_INDEX) {
        return Some(unsupported!(
            "this is a diffusers pipeline, which has a model in each of several subfolders; \
             open one of those, or convert all of it to a folder"
        ));
    }
    let step = |name: &str| name.strip_prefix("checkpoint-")?.parse::<u64>().ok();
    let subfolders = listing.folder.subfolders().ok()?;
    let latest = subfolders.iter().filter(|name| step(name).is_some()).max_by_key(|name| step(name))?;
    Some(unsupported!(
        "this is a trainer's output folder, with no weights of its own; open a step in it, of which the latest is \
         `{latest}`"
    ))
}
