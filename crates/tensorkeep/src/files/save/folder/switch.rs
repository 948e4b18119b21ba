//! The steps that take a folder from its old checkpoint to the new one.

use super::{old::OldFolder, weights::Weights};
use crate::{
    base::{ErrorKind, Result},
    files::SaveOptions,
    formats::folder::sharded::SealedShard,
    io::{Lock, Store},
};

/// It is not a checkpointer's lock, so a run may export its model to its own folder.
const LOCK_NAME: &str = ".tensorkeep-save.lock";

/// A folder that this save alone is changing, as far as its place can see to that.
pub(super) struct Switch<'a> {
    store: &'a dyn Store,
    weights: &'a Weights,
    overwrite: bool,
    pub(super) old: OldFolder,
    /// The files that are ours to remove if the save fails, since no index names them.
    unnamed: Vec<String>,
    _lock: Option<Lock>,
}

impl<'a> Switch<'a> {
    /// Takes the lock, and only then looks at the folder, which another save may have changed until now.
    pub(super) fn begin(options: &SaveOptions, weights: &'a Weights, store: &'a dyn Store) -> Result<Self> {
        let lock = match store.lock(LOCK_NAME) {
            Ok(lock) => Some(lock),
            Err(error) if matches!(error.kind(), ErrorKind::Locked) => return Err(error),
            // Some mounts can't lock, nor buckets without conditional writes. Any other fault shows at the first write.
            Err(_) => None,
        };
        let old = OldFolder::read(store, weights)?;
        old.check(options, weights)?;
        Ok(Self { store, weights, overwrite: options.overwrite, old, unnamed: Vec::new(), _lock: lock })
    }

    /// Notes a file that is now in the folder, for the next index to name.
    pub(super) fn add(&mut self, name: &str) {
        if self.weights.has_index {
            self.unnamed.push(name.into());
        }
    }

    /// Makes `shards` the folder's checkpoint. Returns the size of the index.
    pub(super) fn commit(&mut self, shards: &[SealedShard]) -> Result<u64> {
        let index_bytes = if self.weights.has_index { self.write_index(shards)? } else { 0 };
        for rival in self.old.rivals(self.weights) {
            self.store.remove(&rival)?;
        }
        Ok(index_bytes)
    }

    fn write_index(&mut self, shards: &[SealedShard]) -> Result<u64> {
        let name = self.weights.family.index();
        let index = self.weights.shards.index(shards)?;
        let written = self.store.write(&name, &index);
        // A write can fail and yet take effect, as when its reply is lost.
        if written.is_ok() || self.could_hold(&name, &index) {
            self.unnamed.clear();
        }
        written.map(|()| index.len() as u64)
    }

    /// Removes the old checkpoint's files, now that the index names `new_names`.
    pub(super) fn remove_stale(&self, new_names: &[String]) -> Result<()> {
        if !self.overwrite {
            return Ok(());
        }
        for name in self.old.stale_files(&*self.store.reader()?, self.weights, new_names) {
            let _harmless_if_it_stays = self.store.remove(name);
        }
        Ok(())
    }

    /// Fails if another save has written over `shards`, as one can where the lock doesn't reach other machines.
    pub(super) fn finish(self, shards: &[SealedShard]) -> Result<()> {
        if self.weights.has_index && !SealedShard::are_in(shards, &*self.store.reader()?)? {
            return Err(ErrorKind::Locked.into());
        }
        Ok(())
    }

    fn could_hold(&self, name: &str, bytes: &[u8]) -> bool {
        let holds = || -> Result<bool> {
            let Some(file) = self.store.reader()?.open(name)? else { return Ok(false) };
            Ok(file.len() == bytes.len() as u64 && file.to_vec()? == bytes)
        };
        holds().unwrap_or(true)
    }
}

impl Drop for Switch<'_> {
    fn drop(&mut self) {
        for name in &self.unnamed {
            let _the_next_save_removes_it = self.store.remove(name);
        }
    }
}
