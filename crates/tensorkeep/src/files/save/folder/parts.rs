//! One folder written by several processes that never talk to each other.
//!
//! Each part writes its share of the shards and then a marker, which says what checkpoint it was given and has the
//! seals of its shards. Whichever part finds that all the markers agree writes the index.

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Result, Warning, invalid},
    io::{Folder, Store},
};
use tensorkeep_formats::{
    Opening,
    folder::sharded::{self, Index, SealedShard, unindexed::PART_MARKER},
    to_json,
};

use super::{
    FolderPlan, existing::Existing, fingerprint::fingerprint, old::read_index, weights::Weights, writer::Writer,
};
use crate::{check::Tolerance, checkpoint::Checkpoint};

const MARKER_VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Marker {
    version: u32,
    /// Of the whole checkpoint, and not only of this part's share.
    fingerprint: u32,
    shards: Vec<SealedShard>,
}

/// What the folder has of one part.
enum Found {
    Nothing,
    Shards(Vec<SealedShard>),
    OfAnotherCheckpoint,
}

#[derive(Clone, Copy)]
pub(super) struct Part {
    rank: usize,
    count: usize,
}

impl Part {
    pub(super) const WHOLE: Self = Self { rank: 0, count: 1 };

    pub(super) fn new(rank: usize, count: usize) -> Result<Self> {
        if rank >= count {
            return Err(invalid!("parts count from 0, so there is no part {rank}/{count}"));
        }
        Ok(Self { rank, count })
    }

    /// This part's share of some shards, which are dealt out in turn.
    pub(super) fn share<T>(self, shards: &[T]) -> impl Iterator<Item = &T> {
        shards.iter().skip(self.rank).step_by(self.count)
    }

    /// Returns what the folder held.
    pub(super) fn save(self, plan: &FolderPlan<'_>, store: &dyn Store, writer: &mut Writer<'_>) -> Result<Existing> {
        let existing = Existing::survey(plan, store)?;
        let mut unfinished = Vec::new();
        for weights in &plan.components {
            let own_store = plan.store_of(weights)?;
            if !is_finished(&*own_store.reader()?, weights)? {
                unfinished.push((weights, own_store));
            }
        }
        // They come before this part's marker, so that no index is written without them.
        for path in &existing.stale_side_files {
            store.remove(path)?;
        }
        for file in &existing.to_write {
            let mut new = store.create(&file.path)?;
            file.write_to(&mut *new)?;
            new.commit()?;
        }
        for (weights, own_store) in unfinished {
            self.write_share(weights, &*own_store, writer)?;
        }
        Ok(existing)
    }

    fn write_share(self, weights: &Weights<'_>, store: &dyn Store, writer: &mut Writer<'_>) -> Result<()> {
        let folder = store.reader()?;
        let fingerprint = fingerprint(&weights.shards)?;
        store.remove(&self.marker_name())?;

        let names = weights.usual_names();
        let mut shards = Vec::new();
        for (shard, name) in self.share(&weights.shards.files).zip(self.share(&names)) {
            let mut file = store.create(name)?;
            shards.push(writer.write(weights, shard, name, &mut *file)?);
            // If another save has finished meanwhile, its index may name this file.
            if is_finished(&*folder, weights)? {
                return Ok(());
            }
            file.commit()?;
        }
        let marker = Marker { version: MARKER_VERSION, fingerprint, shards };
        store.write(&self.marker_name(), to_json(&marker)?.as_bytes())?;

        for rank in self.join_if_complete(fingerprint, weights, store)? {
            writer.saved.warn(Warning::ForeignPart { rank });
        }
        Ok(())
    }

    /// Writes the index if every part is there. Returns the ranks of those that are of another checkpoint.
    fn join_if_complete(self, fingerprint: u32, weights: &Weights<'_>, store: &dyn Store) -> Result<Vec<usize>> {
        let folder = store.reader()?;
        let mut shares = Vec::new();
        let mut foreign = Vec::new();
        for part in self.all() {
            match part.find(&*folder, fingerprint)? {
                Found::Nothing => {}
                Found::Shards(shards) => shares.push(shards),
                Found::OfAnotherCheckpoint => foreign.push(part.rank),
            }
        }
        if shares.len() < self.count {
            return Ok(foreign);
        }
        // Since a marker was written, a part of another save may have written over its shards.
        for (rank, shards) in shares.iter().enumerate() {
            if !SealedShard::are_in(shards, &*folder)? {
                foreign.push(rank);
            }
        }
        if !foreign.is_empty() {
            return Ok(foreign);
        }

        // The shards were dealt out in turn.
        let dealt = |number: usize| shares[number % self.count].get(number / self.count).cloned();
        let shards: Option<Vec<_>> = (0..weights.shards.files.len()).map(dealt).collect();
        let shards = shards.ok_or_else(|| invalid!("a part's marker lacks some of its shards; run the parts again"))?;
        store.write(&weights.family.index(), &weights.shards.index(&shards)?)?;
        for part in self.all() {
            store.remove(&part.marker_name())?;
        }
        Ok(Vec::new())
    }

    fn find(self, folder: &dyn Folder, fingerprint: u32) -> Result<Found> {
        let Some(file) = folder.open(&self.marker_name())? else { return Ok(Found::Nothing) };
        Ok(match serde_json::from_slice::<Marker>(&Opening::default().read_index(&file)?) {
            Ok(marker) if marker.version == MARKER_VERSION && marker.fingerprint == fingerprint => {
                Found::Shards(marker.shards)
            }
            _ => Found::OfAnotherCheckpoint,
        })
    }

    fn all(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(move |rank| Self { rank, ..self })
    }

    fn marker_name(self) -> String {
        format!("{PART_MARKER}{}-of-{}", self.rank, self.count)
    }
}

/// A part that finds an index has nothing to do, provided that the folder holds this very checkpoint.
fn is_finished(folder: &dyn Folder, weights: &Weights<'_>) -> Result<bool> {
    let Some(index) = read_index(folder, &weights.family.index())? else { return Ok(false) };
    if weights.shards.are_listed_by(&index) && has_same_values(folder, &index, weights.plan.checkpoint)? {
        return Ok(true);
    }
    Err(invalid!("it holds another checkpoint, which parts can't replace safely; choose a new folder"))
}

fn has_same_values(folder: &dyn Folder, index: &Index, checkpoint: &Checkpoint) -> Result<bool> {
    let opening = Opening::default();
    let finished = sharded::read(index, folder, &opening, &|file| tensorkeep_formats::read(file, &opening))?;
    Ok(Checkpoint::opened(finished)?.diff_named(checkpoint, Tolerance::default())?.different.is_empty())
}
