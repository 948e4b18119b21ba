//! From the path that a caller gave to the kind of save that it means.

use std::path::Path;

use tensorkeep_core::{
    base::{Remedy, Result, invalid, unsupported},
    io::location,
};
use tensorkeep_formats::Format;

use super::{SaveOptions, plan::is_pickled};
use crate::{checkpoint::Checkpoint, files::ModelFolder};

pub(super) enum Destination<'a> {
    File(&'a Checkpoint, Format),
    /// The format is that of the weights: one file, or shards.
    Folder(Format),
}

impl<'a> Destination<'a> {
    /// With `prefers_folder`, a path without the extension of a format is a folder's.
    pub(super) fn is_folder(options: &SaveOptions, path: &Path, prefers_folder: bool) -> bool {
        let may_be_folder = prefers_folder || options.wants_shards() || path.is_dir();
        location::is_spelled_as_folder(path) || (may_be_folder && Format::for_path(path).is_none())
    }

    pub(super) fn of(options: &SaveOptions, model: &'a ModelFolder, path: &Path, prefers_folder: bool) -> Result<Self> {
        let first = model.first();
        let asked = if options.keep_structure { own_format(first, path, options.format)? } else { options.format };
        if Self::is_folder(options, path, prefers_folder) || asked == Some(Format::Sharded) {
            return match asked {
                None | Some(Format::Safetensors) if options.wants_shards() => Ok(Self::Folder(Format::Sharded)),
                Some(format) if options.wants_shards() && format != Format::Sharded => {
                    Err(invalid!("shards are always safetensors, so they can't be {format} files"))
                }
                Some(Format::Gguf) => Err(invalid!("a GGUF is one file, but this names a folder")),
                asked => Ok(Self::Folder(asked.unwrap_or(Format::Safetensors))),
            };
        }
        match asked.or(Format::for_path(path)) {
            _ if model.pipeline.is_some() => Err(invalid!("a pipeline goes in a folder, but this names one file")),
            Some(format) if options.wants_shards() => {
                Err(invalid!("shards go in a folder, but this names one {format} file"))
            }
            Some(format) => Ok(Self::File(first, format)),
            None => {
                let refusal = unsupported!(
                    "its extension is not that of a writable format; use .safetensors, .bpk, .pt, .npz or .gguf, \
                     or end it with `/` for a model's folder"
                );
                Err(refusal.with_remedy(Remedy::Shard))
            }
        }
    }
}

/// To keep a structure, PyTorch's format stands for whichever of its containers the checkpoint came in.
pub(super) fn format_for_writer(options: &SaveOptions, checkpoint: &Checkpoint, format: Format) -> Result<Format> {
    if !options.keep_structure {
        return Ok(format);
    }
    let is_own = format == Format::PyTorchZip && checkpoint.format().is_some_and(is_pickled);
    Ok(own_format(checkpoint, Path::new(""), (!is_own).then_some(format))?.unwrap_or(format))
}

/// The checkpoint's own format, if it has one. It is an error if `path` or `asked` names another.
fn own_format(checkpoint: &Checkpoint, path: &Path, asked: Option<Format>) -> Result<Option<Format>> {
    let Some(own) = checkpoint.format() else { return Ok(asked) };
    if path.extension().is_some_and(|extension| extension == "gz") {
        return Err(unsupported!("gzip can't be written; choose an output name without `.gz`"));
    }
    if own == Format::Training {
        return Err(unsupported!("a training step can't be edited; change the value after resuming, or convert it"));
    }
    if own == Format::Sharded && !checkpoint.python_classes().is_empty() {
        return Err(unsupported!("its shards are pickled, and only safetensors shards can be written; convert it"));
    }
    // All of PyTorch's containers share their extensions, and a file may have come with a misleading one.
    let came_with = checkpoint.contents.origin.file.as_deref().and_then(|file| Format::for_path(Path::new(file)));
    let fits = |named: Format| (named == Format::PyTorchZip && is_pickled(own)) || Some(named) == came_with;
    match asked.or(Format::for_path(path).filter(|&named| !fits(named))) {
        Some(other) if other != own => {
            Err(unsupported!("the structure of a {own} file can't be kept in a {other} one; convert it instead"))
        }
        _ => Ok(Some(own)),
    }
}
