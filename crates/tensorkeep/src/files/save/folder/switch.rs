//! The steps that take a folder from its old weights to the new ones, so that it always holds one or the other.

use std::collections::BTreeSet;

use tensorkeep_core::{
    base::{ErrorKind, Result},
    io::Store,
};
use tensorkeep_formats::folder::sharded::SealedShard;

use super::{old::OldWeights, weights::Weights};

/// The caller holds the folder's lock, as far as its place has locks.
pub(super) struct Switch<'a> {
    store: &'a dyn Store,
    weights: &'a Weights<'a>,
    old: &'a OldWeights,
    /// The files that are ours to remove if the save fails, since no index names them.
    unnamed: Vec<String>,
}

impl<'a> Switch<'a> {
    pub(super) fn new(store: &'a dyn Store, weights: &'a Weights<'a>, old: &'a OldWeights) -> Self {
        Self { store, weights, old, unnamed: Vec::new() }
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

    /// Removes the old checkpoint's files, now that the new one is in `new_names`.
    pub(super) fn remove_stale(&self, new_names: &[String]) {
        let entry_point = self.weights.entry_point();
        let in_use: BTreeSet<&String> = new_names.iter().chain([&entry_point]).collect();
        for name in self.old.replaced.iter().filter(|name| !in_use.contains(name)) {
            let _harmless_if_it_stays = self.store.remove(name);
        }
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
