//! Refusing to change one file of a whole, which an index or a checksum holds together.

use std::path::Path;

use tensorkeep_core::{
    base::{ErrorKind, Result, invalid},
    io::{Folder, location},
};
use tensorkeep_formats::{
    Opening,
    folder::{
        sharded::Index,
        steps::{MANIFEST, Manifest},
    },
};

use crate::{checkpoint::Checkpoint, model::library_files::ADAPTER_CONFIG};

/// For a save that would replace the file `name` in `folder`.
pub(super) fn check_file(folder: &dyn Folder, name: &str) -> Result<()> {
    // A key to one object gives no right to list its folder.
    let names = folder.list().unwrap_or_default();
    if !names.iter().any(|other| other == name) {
        return Ok(());
    }
    let opening = Opening::default();
    for index in names.iter().filter(|other| other.contains(".index.") && other.ends_with(".json")) {
        let index = folder.require(index).and_then(|file| Index::read(&file, &opening));
        if index.is_ok_and(|index| index.shards().any(|shard| shard == name)) {
            return Err(
                ErrorKind::PartOfWhole { whole: "a folder of shards", instead: "change the folder instead" }.into()
            );
        }
    }
    let manifest = Manifest::read(folder, MANIFEST, &opening).ok().flatten();
    if manifest.is_some_and(|manifest| manifest.parts.iter().any(|part| part.file == name)) {
        return Err(step_refusal().into());
    }
    Ok(())
}

/// For a save that would make `folder` a model's.
pub(super) fn check_folder(names: &[String]) -> Result<()> {
    if names.iter().any(|name| name == MANIFEST) { Err(step_refusal().into()) } else { Ok(()) }
}

/// For a save of a model's weights among the files `names`. transformers applies any adapter that lies beside them.
pub(super) fn check_apart_from_adapter(weights: &Checkpoint, names: &[String]) -> Result<()> {
    if weights.merged_adapters().next().is_some() && names.iter().any(|name| name == ADAPTER_CONFIG) {
        return Err(invalid!(
            "the merged model would be next to an adapter, and be loaded with it; choose another folder"
        ));
    }
    Ok(())
}

/// The Hub's cache names each file by its hash, and every program on the machine trusts that.
pub(super) fn check_outside_hub_cache(folder: &Path) -> Result<()> {
    let absolute = std::path::absolute(folder.join("."))?;
    let existing = absolute.ancestors().find_map(|path| path.canonicalize().ok());
    if existing.as_deref().and_then(location::cached_repository).is_some() {
        return Err(ErrorKind::PartOfWhole { whole: "the Hub's cache", instead: "save the result outside it" }.into());
    }
    Ok(())
}

fn step_refusal() -> ErrorKind {
    ErrorKind::PartOfWhole { whole: "a step of a training run", instead: "save the result outside the step's folder" }
}
