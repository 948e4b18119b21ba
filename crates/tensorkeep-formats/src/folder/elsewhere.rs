//! Where to look, when a folder has no weights of its own.

use tensorkeep_core::{
    base::{Error, unsupported},
    io::location::SET_ASIDE_PREFIX,
};

use super::search::Listing;

/// The file that names the components of a diffusers pipeline.
pub const PIPELINE_INDEX: &str = "model_index.json";

/// An error that says where the weights are, if that is known.
pub(super) fn refusal(listing: &Listing<'_>) -> Option<Error> {
    if listing.has(PIPELINE_INDEX) {
        return Some(unsupported!(
            "this is a diffusers pipeline, which has a model in each of several subfolders; \
             open one of those, or convert all of it to a folder"
        ));
    }
    let subfolders = listing.folder.subfolders().ok()?;
    if let Some(aside) = subfolders.iter().find(|name| name.starts_with(SET_ASIDE_PREFIX)) {
        return Some(unsupported!(
            "a save was killed while it replaced this model; run it again, or move the old files back from `{aside}`"
        ));
    }
    let step = |name: &str| name.strip_prefix("checkpoint-")?.parse::<u64>().ok();
    let latest = subfolders.iter().filter(|name| step(name).is_some()).max_by_key(|name| step(name))?;
    Some(unsupported!(
        "this is a trainer's output folder, with no weights of its own; open a step in it, of which the latest is \
         `{latest}`"
    ))
}
