//! Saving where nothing can be renamed, or where several processes write: each file is whole, and the index is last.

use std::path::Path;

use crate::{
    base::{ErrorKind, Result, invalid},
    checkpoint::Checkpoint,
    files::{OpenOptions, SaveOptions},
    formats::{
        Format, Opening, Progress, Saved,
        folder::sharded::{INDEX_NAME, Index, Shards},
    },
    io::{Folder, Sink, Store, location},
    tensor::{Tensor, read},
};

/// Elements from the start of a tensor that stand for it in a fingerprint.
const SAMPLE: usize = 1024;

impl SaveOptions {
    pub(crate) fn save_object(
        &self,
        checkpoint: &Checkpoint,
        format: Format,
        url: &str,
        for_real: bool,
    ) -> Result<Saved> {
        let (folder, name) = url
            .rsplit_once('/')
            .filter(|(folder, _)| folder.contains("://"))
            .ok_or_else(|| invalid!("it names no file in the bucket"))?;
        let store = location::store(Path::new(folder))?;
        if !self.overwrite && store.reader()?.open(name)?.is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if for_real { self.put(&*store, name, checkpoint, format) } else { self.write(checkpoint, format, None) }
    }

    /// The options for one of `shards`, whose progress counts as part of theirs.
    pub(crate) fn for_shard(&self, shards: &[(String, Checkpoint)], number: usize) -> Self {
        let size = |shards: &[(String, Checkpoint)]| {
            shards.iter().flat_map(|(_, shard)| shard.tensors()).map(Tensor::byte_len).sum()
        };
        let (before, total, report): (u64, _, _) = (size(&shards[..number]), size(shards), self.progress.clone());
        Self::new()
            .cancel_on(self.cancel.clone())
            .progress(move |progress| report(Progress { done: before + progress.done, total }))
    }

    fn put(&self, store: &dyn Store, name: &str, checkpoint: &Checkpoint, format: Format) -> Result<Saved> {
        let mut file = store.create(name)?;
        let saved = self.write(checkpoint, format, Some(&mut *file as &mut dyn Sink))?;
        file.commit().map(|()| saved)
    }

    /// New shards never take the names of those that the old index has, so it stays whole until it is replaced.
    pub(crate) fn put_shards(
        &self,
        store: &dyn Store,
        mut shards: Shards,
        old: Option<&Index>,
    ) -> Result<(Shards, u64)> {
        if old.is_some_and(|old| old.shards().any(|name| shards.has(name))) {
            shards.use_other_names();
        }
        let mut overflows = 0;
        for (number, (name, shard)) in shards.files.iter().enumerate() {
            let saved = self.for_shard(&shards.files, number).put(store, name, shard, Format::Safetensors);
            overflows += saved
                .inspect_err(|_| shards.files[..number].iter().for_each(|(name, _)| drop(store.remove(name))))?
                .overflows;
        }
        store.write(INDEX_NAME, &shards.index.to_json("")?).map(|()| (shards, overflows))
    }

    /// Writes every `count`th shard and a marker. Whichever part finds all the markers writes the index.
    pub(crate) fn put_part(
        &self,
        store: &dyn Store,
        shards: &Shards,
        (rank, count): (usize, usize),
        old: Option<&Index>,
        whole: Saved,
    ) -> Result<Saved> {
        let (index, folder) = (shards.index.to_json("")?, store.reader()?);
        let own: Vec<_> = shards.files.iter().skip(rank).step_by(count).cloned().collect();
        if let Some(old) = old {
            let is_done = old.to_json("")? == index
                && own
                    .iter()
                    .map(|(name, shard)| holds(&*folder, name, shard))
                    .collect::<Result<Vec<_>>>()?
                    .iter()
                    .all(|&same| same);
            return if is_done {
                Ok(Saved::default())
            } else {
                Err(invalid!("it holds another checkpoint, which parts can't replace safely; choose a new folder"))
            };
        }

        let (marker, stamp) =
            (|rank: usize| format!(".tensorkeep-part-{rank}-of-{count}"), fingerprint(shards, &index)?);
        store.remove(&marker(rank))?;
        let mut saved = Saved { omitted: whole.omitted, ..Saved::default() };
        for (number, (name, shard)) in own.iter().enumerate() {
            saved.add(self.for_shard(&own, number).put(store, name, shard, Format::Safetensors)?);
        }
        store.write(&marker(rank), &stamp)?;

        for rank in 0..count {
            match folder.open(&marker(rank))? {
                Some(file) if file.len() == stamp.len() as u64 && file.to_vec()? == stamp => {}
                _ => return Ok(saved),
            }
        }
        store.write(INDEX_NAME, &index)?;
        (0..count).try_for_each(|rank| store.remove(&marker(rank)))?;
        Ok(saved)
    }
}

/// The index that the folder has now.
pub(crate) fn old_index(folder: &dyn Folder) -> Result<Option<Index>> {
    match folder.open(INDEX_NAME)?.map(|file| Index::read(&file, &Opening::default())).transpose() {
        Err(error) if error.is_damage() => Ok(None),
        index => index,
    }
}

fn holds(folder: &dyn Folder, name: &str, shard: &Checkpoint) -> Result<bool> {
    Ok(OpenOptions::new().open_window(&folder.require(name)?)?.diff(shard, Default::default())?.different.is_empty())
}

/// Tells this conversion's markers from those of another with the same names and shapes, as of a later training step.
fn fingerprint(shards: &Shards, index: &[u8]) -> Result<[u8; 8]> {
    let mut crc = crc32fast::Hasher::new();
    crc.update(index);
    let sample = |tensor: &Tensor| {
        let flat = tensor.unpacked().clone().reshape([tensor.unpacked().element_count()].into())?;
        flat.slice(0, 0..flat.element_count().min(SAMPLE))
    };
    let ends = [shards.files.first(), shards.files.get(shards.files.len() / 2), shards.files.last()];
    let samples =
        ends.into_iter().filter_map(|file| file?.1.tensors().last()).map(sample).collect::<Result<Vec<_>>>()?;
    read::stream(&samples.iter().collect::<Vec<_>>(), read::Coverage::ViewedBytes, |chunk| {
        crc.update(chunk.bytes);
        Result::<()>::Ok(())
    })?;
    Ok(format!("{:08x}", crc.finalize()).into_bytes().try_into().unwrap_or_default())
}
