//! Saving to a file or a folder, all or nothing.

use std::path::Path;

use crate::{
    checkpoint::Checkpoint,
    error::{ErrorKind, Result, invalid, unsupported},
    format::Format,
    formats::{
        folder::sharded::{self, INDEX_NAME, Index, Shards},
        opening::Opening,
    },
    save::SaveOptions,
    source::{FileSource, Window, stays_inside},
    tensor::Tensor,
    write::{AtomicFile, Progress, Saved, Staging, disk},
};

/// What `transformers` does.
const DEFAULT_SHARD_SIZE: u64 = 5_000_000_000;

impl Checkpoint {
    /// Streams the checkpoint to `path`, in the format that its extension names, replacing any file there.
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
        self.save_to(checkpoint, path.as_ref(), true)
    }

    /// Makes every check that [`save`](Self::save) makes before it reads a tensor, and writes nothing.
    pub fn dry_run(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<Saved> {
        self.save_to(checkpoint, path.as_ref(), false)
    }

    fn save_to(&self, checkpoint: &Checkpoint, path: &Path, for_real: bool) -> Result<Saved> {
        let save = || match self.format_at(path)? {
            Format::Sharded => self.save_shards(checkpoint, path, for_real),
            format if for_real => {
                let mut file = AtomicFile::create(path, self.overwrite)?;
                let saved = self.write(checkpoint, format, Some(&mut file))?;
                file.commit().map(|()| saved)
            }
            format => AtomicFile::check(path, self.overwrite).and_then(|()| self.write(checkpoint, format, None)),
        };
        save().map_err(|error| error.in_file(Some(&path.to_string_lossy())))
    }

    pub(crate) fn format_at(&self, path: &Path) -> Result<Format> {
        match (self.format.or_else(|| format_for(path)), self.max_shard_size) {
            (Some(Format::Sharded), _) | (None, Some(_)) => Ok(Format::Sharded),
            (Some(format), None) => Ok(format),
            (Some(format), Some(_)) => Err(invalid!("shards go in a folder, but this names one {format} file")),
            (None, None) => Err(unsupported!(
                "its extension names no format that can be written; use .safetensors, .bpk, .pt or .npz, or \
                 `--max-shard-size` for a folder"
            )),
        }
    }

    pub(crate) fn divide(&self, checkpoint: &Checkpoint, saved: &mut Saved) -> Result<Shards> {
        let stored = self.stored(checkpoint, Format::Sharded)?;
        let shards = sharded::divide(&stored, self.max_shard_size.unwrap_or(DEFAULT_SHARD_SIZE), &mut saved.omitted)?;
        // Every shard is rehearsed, so that a refusal comes before the first is written.
        for (_, shard) in &shards.files {
            saved.add(Self::new().write(shard, Format::Safetensors, None)?);
        }
        saved.bytes += shards.index.to_json("")?.len() as u64;
        Ok(shards)
    }

    /// The options for one shard, whose progress counts as part of the whole.
    pub(crate) fn for_shard(&self, shards: &Shards, number: usize) -> Self {
        let size = |shards: &[(String, Checkpoint)]| {
            shards.iter().flat_map(|(_, shard)| shard.tensors()).map(Tensor::byte_len).sum()
        };
        let (before, total, report): (u64, _, _) =
            (size(&shards.files[..number]), size(&shards.files), self.progress.clone());
        Self::new()
            .cancel_on(self.cancel.clone())
            .progress(move |progress| report(Progress { done: before + progress.done, total }))
    }

    fn save_shards(&self, checkpoint: &Checkpoint, folder: &Path, for_real: bool) -> Result<Saved> {
        let mut saved = Saved::default();
        let shards = self.divide(checkpoint, &mut saved)?;
        let names: Vec<_> = shards.files.iter().map(|(name, _)| name.as_str()).collect();
        if !self.overwrite && names.iter().chain([&INDEX_NAME]).any(|name| folder.join(name).symlink_metadata().is_ok())
        {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if folder.join("model.safetensors").exists() {
            return Err(invalid!(
                "it holds `model.safetensors`, which `transformers` would load instead; move that away"
            ));
        }
        Staging::check(folder)?;
        if !for_real {
            return Ok(saved);
        }

        let staging = Staging::create(folder)?;
        for (number, (name, shard)) in shards.files.iter().enumerate() {
            let mut file = staging.file(name)?;
            saved.overflows +=
                self.for_shard(&shards, number).write(shard, Format::Safetensors, Some(&mut file))?.overflows;
            file.commit()?;
        }
        let old = FileSource::open(&folder.join(INDEX_NAME))
            .and_then(|file| Index::read(&Window::new(file), &Opening::default()));
        staging.commit(&names, INDEX_NAME, |prefix| shards.index.to_json(prefix))?;
        for stale in old.iter().filter(|old| old.is_ours()).flat_map(Index::shards) {
            if stays_inside(stale) && stale.ends_with(".safetensors") && names.binary_search(&stale).is_err() {
                let _harmless_if_it_stays = disk::remove_file(&folder.join(stale));
            }
        }
        Ok(saved)
    }
}

pub(crate) fn format_for(path: &Path) -> Option<Format> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "safetensors" => Some(Format::Safetensors),
        "bpk" => Some(Format::Burnpack),
        "pt" | "pth" | "bin" | "ckpt" => Some(Format::PyTorchZip),
        "npz" => Some(Format::Npz),
        _ => None,
    }
}
