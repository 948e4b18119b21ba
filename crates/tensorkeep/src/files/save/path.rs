//! From the path that a caller gave to the kind of save that it means.

use std::path::Path;

use super::{file, findings, folder, options::Role};
use crate::{
    base::{Remedy, Result, cancel, invalid, unsupported},
    checkpoint::Checkpoint,
    files::SaveOptions,
    formats::{Format, Saved},
    io::location,
};

/// Whether a save writes, or only makes its checks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Run {
    Real,
    Dry,
}

impl Checkpoint {
    /// Streams the checkpoint to `path`, in the format that its extension names, replacing any file there.
    ///
    /// A path that ends with `/` makes a [model's folder](SaveOptions::save_model).
    ///
    /// When this returns, the new file is whole and on disk. If it fails, the old one is untouched. The same
    /// checkpoint always gives the same bytes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Saved> {
        SaveOptions::new().save(self, path)
    }
}

impl SaveOptions {
    /// Like [`Checkpoint::save`], with these options.
    pub fn save(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<Saved> {
        cancel::under(Some(self.cancel.clone()), || self.save_to(checkpoint, path.as_ref(), Run::Real))
    }

    /// Makes every check that [`save`](Self::save) makes before it reads a tensor, and writes nothing.
    pub fn dry_run(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<Saved> {
        self.save_to(checkpoint, path.as_ref(), Run::Dry)
    }

    pub(super) fn save_to(&self, checkpoint: &Checkpoint, path: &Path, run: Run) -> Result<Saved> {
        let save = |format| {
            let mut saved = if format == Format::Sharded || self.names_folder(path) {
                folder::save(self, checkpoint, format, path, run)?
            } else {
                file::save(self, checkpoint, format, path, run)?
            };
            findings::add(&mut saved, self, checkpoint, format);
            Ok(saved)
        };
        let saved = self.format_at(checkpoint, path).and_then(save);
        saved.map_err(|error| error.in_file(Some(&location::display_name(path))))
    }

    fn names_folder(&self, path: &Path) -> bool {
        let is_for_model = self.role != Role::Weights || (self.keep_structure && path.is_dir());
        location::is_spelled_as_folder(path) || (is_for_model && Format::for_path(path).is_none())
    }

    fn format_at(&self, checkpoint: &Checkpoint, path: &Path) -> Result<Format> {
        let asked = if self.keep_structure {
            super::structure::own_format(checkpoint, path, self.format)?
        } else {
            self.format
        };
        let wants_shards = self.max_shard_size.is_some() || self.part.is_some();
        let is_folder = self.names_folder(path);
        let by_extension = if is_folder { None } else { Format::for_path(path) };
        match asked.or(by_extension) {
            Some(Format::Safetensors) if wants_shards && is_folder => Ok(Format::Sharded),
            Some(format) if wants_shards && is_folder && format != Format::Sharded => {
                Err(invalid!("shards are always safetensors, so they can't be {format} files"))
            }
            Some(format) if wants_shards && format != Format::Sharded => {
                Err(invalid!("shards go in a folder, but this names one {format} file"))
            }
            Some(format) => Ok(format),
            None if wants_shards => Ok(Format::Sharded),
            None if is_folder => Ok(Format::Safetensors),
            None => {
                let refusal = unsupported!(
                    "its extension names no format that can be written; use .safetensors, .bpk, .pt or .npz, or end \
                     it with `/` for a model's folder"
                );
                Err(refusal.with_remedy(Remedy::Shard))
            }
        }
    }
}
