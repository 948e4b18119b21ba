//! Saving in the format and structure that a checkpoint came in.

#[cfg(feature = "std")]
use std::path::Path;

use crate::{
    base::{Result, unsupported},
    checkpoint::Checkpoint,
    formats::{Format, Output},
};

/// Writes one file, or fails if anything would be left behind.
pub(super) fn write(checkpoint: &Checkpoint, format: Format, output: &mut Output<'_>) -> Result<()> {
    match checkpoint.format() {
        #[cfg(feature = "pytorch")]
        Some(own) if is_pickled(own) => crate::formats::pytorch::write_structure(checkpoint, own, output)?,
        _ => format.write(checkpoint, output)?,
    }
    match output.saved.omitted.first() {
        Some(omission) => Err(unsupported!("writing it as {format} would lose {omission}")),
        None => Ok(()),
    }
}

#[cfg(feature = "std")]
fn is_pickled(format: Format) -> bool {
    use Format::{Pickle, PyTorchLegacy, PyTorchTar, PyTorchZip, TorchScript};
    matches!(format, PyTorchZip | PyTorchLegacy | PyTorchTar | TorchScript | Pickle)
}

/// The checkpoint's own format, if it has one. It is an error if `path` or `asked` names another.
#[cfg(feature = "std")]
pub(super) fn own_format(checkpoint: &Checkpoint, path: &Path, asked: Option<Format>) -> Result<Option<Format>> {
    let Some(own) = checkpoint.format() else { return Ok(asked) };
    if path.extension().is_some_and(|extension| extension == "gz") {
        return Err(unsupported!("gzip can't be written; give the result a name without `.gz`"));
    }
    if own == Format::Sharded && !checkpoint.python_classes().is_empty() {
        return Err(unsupported!("its shards are pickled, and only safetensors shards can be written; convert it"));
    }
    // All of PyTorch's containers share their extensions, and a file may have come with a misleading one.
    let came_with = checkpoint.origin.file.as_deref().and_then(|file| Format::for_path(Path::new(file)));
    let fits = |named: Format| (named == Format::PyTorchZip && is_pickled(own)) || Some(named) == came_with;
    match asked.or(Format::for_path(path).filter(|&named| !fits(named))) {
        Some(other) if other != own => {
            Err(unsupported!("the structure of a {own} file can't be kept in a {other} one; convert it instead"))
        }
        _ => Ok(Some(own)),
    }
}
