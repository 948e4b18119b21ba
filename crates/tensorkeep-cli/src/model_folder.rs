//! What `convert` does differently when OUT is a model's folder.

use std::path::Path;

use tensorkeep::{
    ModelFolder, Result, Saved,
    text::{Escaped, fold},
};

use crate::{input::Reading, progress, terminal, warnings};

/// Whether the path itself says that it is a folder.
pub(crate) fn is_named_by(path: &Path) -> bool {
    path.to_string_lossy().ends_with(std::path::is_separator) || path.is_dir()
}

/// Opens a model, and prints its warnings.
pub(crate) fn open(reading: &Reading, path: &Path, is_for_shards: bool) -> Result<ModelFolder> {
    let mut model = progress::during("opening", || reading.options().open_model(path))?;
    // A pipeline's folder can also hold all its weights as one file. That is the checkpoint to cut into shards.
    let is_pipeline = model.components().any(|(name, _)| !name.is_empty());
    if is_for_shards
        && is_pipeline
        && let Ok(whole) = reading.options().open(path)
    {
        model = whole.into();
    }
    for (_, weights) in model.components() {
        warnings::print_for(path, weights.warnings());
    }
    Ok(model)
}

/// Accounts for the files beside the weights.
pub(crate) fn tell_of_files(saved: &Saved, is_dry_run: bool) {
    let (copied, left) = if is_dry_run { ("would copy", "would leave behind") } else { ("copied", "left behind") };
    for (verb, paths) in [(copied, &saved.side_files), (left, &saved.left_behind)] {
        let lines = fold(paths.iter().map(|path| (path.clone(), String::new())));
        let names: Vec<_> = lines.iter().map(|line| Escaped(&line.text).to_string()).collect();
        if !names.is_empty() {
            terminal::say(format_args!("{verb}: {}", names.join(", ")));
        }
    }
}
