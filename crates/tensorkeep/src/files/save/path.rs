//! Saving to a file or a folder, all or nothing.

use std::{collections::BTreeSet, path::Path};

use crate::{
    base::{ErrorKind, Remedy, Result, invalid, unsupported},
    checkpoint::Checkpoint,
    files::{SaveOptions, save::store::old_index},
    formats::{
        Format, Saved,
        folder::sharded::{self, INDEX_NAME, Index, Shards},
    },
    io::{AtomicFile, Staging, location, stays_inside},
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
        let save = || match self.format_at(checkpoint, path)? {
            Format::Sharded => self.save_shards(checkpoint, path, for_real),
            format if location::as_url(path).is_some() => {
                self.save_object(checkpoint, format, &path.to_string_lossy(), for_real)
            }
            format if for_real => {
                let mut file = AtomicFile::create(path, self.overwrite)?;
                let saved = self.write(checkpoint, format, Some(&mut file))?;
                file.commit().map(|()| saved)
            }
            format => AtomicFile::check(path, self.overwrite).and_then(|()| self.write(checkpoint, format, None)),
        };
        save().map_err(|error| error.in_file(Some(&location::display_name(path))))
    }

    fn format_at(&self, checkpoint: &Checkpoint, path: &Path) -> Result<Format> {
        let asked = if self.keep_structure {
            super::structure::own_format(checkpoint, path, self.format)?
        } else {
            self.format
        };
        match (asked.or_else(|| Format::for_path(path)), self.max_shard_size.or(self.part.map(|_| DEFAULT_SHARD_SIZE)))
        {
            (Some(Format::Sharded), _) | (None, Some(_)) => Ok(Format::Sharded),
            (Some(format), None) => Ok(format),
            (Some(format), Some(_)) => Err(invalid!("shards go in a folder, but this names one {format} file")),
            (None, None) => {
                let refusal = unsupported!(
                    "its extension names no format that can be written; use .safetensors, .bpk, .pt or .npz"
                );
                Err(refusal.with_remedy(Remedy::Shard))
            }
        }
    }

    fn divide(&self, checkpoint: &Checkpoint, saved: &mut Saved) -> Result<Shards> {
        let stored = self.stored(checkpoint, Format::Sharded)?;
        let shards = sharded::divide(&stored, self.max_shard_size.unwrap_or(DEFAULT_SHARD_SIZE), &mut saved.omitted)?;
        // Every shard is rehearsed, so that a refusal comes before the first is written.
        for (_, shard) in &shards.files {
            saved.add(Self::new().write(shard, Format::Safetensors, None)?);
        }
        saved.bytes += shards.index.to_json("")?.len() as u64;
        Ok(shards)
    }

    fn save_shards(&self, checkpoint: &Checkpoint, path: &Path, for_real: bool) -> Result<Saved> {
        let mut saved = Saved::default();
        let (shards, store, is_local) =
            (self.divide(checkpoint, &mut saved)?, location::store(path)?, location::as_url(path).is_none());
        if is_local {
            Staging::check(path)?;
        }
        let (folder, is_new) = (store.reader()?, is_local && !path.exists());
        let present = if is_new { Vec::new() } else { folder.list()? };
        if present.iter().any(|name| name == "model.safetensors") {
            return Err(invalid!(
                "it holds `model.safetensors`, which `transformers` would load instead; move that away"
            ));
        }
        match self.part {
            Some((rank, of)) if rank >= of => {
                return Err(invalid!("parts count from 0, so there is no part {rank}/{of}"));
            }
            None if !self.overwrite && present.iter().any(|name| name == INDEX_NAME || shards.has(name)) => {
                return Err(ErrorKind::AlreadyExists.into());
            }
            _ if !for_real => return Ok(saved),
            _ => {}
        }

        let old = old_index(&*folder)?;
        let (shards, overflows) = match self.part {
            Some(part) => return self.put_part(&*store, &shards, part, old.as_ref(), saved),
            None if is_local => self.stage_shards(path, &shards).map(|overflows| (shards, overflows))?,
            None => self.put_shards(&*store, shards, old.as_ref())?,
        };
        let stale: BTreeSet<_> = old.iter().filter(|old| old.is_ours()).flat_map(Index::shards).collect();
        for name in
            stale.into_iter().filter(|name| stays_inside(name) && name.ends_with(".safetensors") && !shards.has(name))
        {
            let _harmless_if_it_stays = store.remove(name);
        }
        Ok(Saved { overflows, ..saved })
    }

    /// Returns the count of overflows.
    fn stage_shards(&self, folder: &Path, shards: &Shards) -> Result<u64> {
        let (staging, mut overflows) = (Staging::create(folder)?, 0);
        for (number, (name, shard)) in shards.files.iter().enumerate() {
            let mut file = staging.file(name)?;
            overflows +=
                self.for_shard(&shards.files, number).write(shard, Format::Safetensors, Some(&mut file))?.overflows;
            file.commit()?;
        }
        let names: Vec<_> = shards.files.iter().map(|(name, _)| name.as_str()).collect();
        staging.commit(&names, INDEX_NAME, |prefix| shards.index.to_json(prefix)).map(|()| overflows)
    }
}
