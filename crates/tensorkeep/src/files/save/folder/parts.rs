//! One folder written by several processes that never talk to each other.
//!
//! Each part writes its share of the shards and then a marker, which says what checkpoint it was given and has the
//! seals of its shards. Whichever part finds that all the markers agree writes the index.

use serde::{Deserialize, Serialize};

use super::{fingerprint::fingerprint, old::read_index, weights::Weights, writer::ShardWriter};
use crate::{
    base::{Result, invalid},
    check::Tolerance,
    checkpoint::Checkpoint,
    files::SaveOptions,
    formats::{
        self, Opening, Saved,
        common::carried::to_json,
        folder::sharded::{self, Index, SealedShard, unindexed::PART_MARKER},
    },
    io::{Folder, Store},
};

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
    pub(super) fn new(rank: usize, count: usize) -> Result<Self> {
        if rank >= count {
            return Err(invalid!("parts count from 0, so there is no part {rank}/{count}"));
        }
        Ok(Self { rank, count })
    }

    pub(super) fn save(
        self,
        options: &SaveOptions,
        checkpoint: &Checkpoint,
        weights: &Weights,
        store: &dyn Store,
    ) -> Result<Saved> {
        let folder = store.reader()?;
        if let Some(index) = read_index(&*folder, weights)? {
            return check_finished(&*folder, &index, checkpoint, weights);
        }
        let fingerprint = fingerprint(&weights.shards, &options.cancel)?;
        store.remove(&self.marker_name())?;

        let names = weights.usual_names();
        let share = || weights.shards.files.iter().zip(&names).skip(self.rank).step_by(self.count);
        let mut writer = ShardWriter::new(options, weights, share().map(|(shard, _)| shard));
        let mut shards = Vec::new();
        for (shard, name) in share() {
            let mut file = store.create(name)?;
            shards.push(writer.write(shard, name, &mut *file)?);
            // If another save has finished meanwhile, its index may name this file.
            if let Some(index) = read_index(&*folder, weights)? {
                return check_finished(&*folder, &index, checkpoint, weights);
            }
            file.commit()?;
        }
        let marker = Marker { version: MARKER_VERSION, fingerprint, shards };
        store.write(&self.marker_name(), to_json(&marker)?.as_bytes())?;

        let mut saved = writer.saved;
        saved.foreign_parts = self.join_if_complete(fingerprint, weights, store)?;
        Ok(saved)
    }

    /// Writes the index if every part is there. Returns the ranks of those that are of another checkpoint.
    fn join_if_complete(self, fingerprint: u32, weights: &Weights, store: &dyn Store) -> Result<Vec<usize>> {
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
fn check_finished(folder: &dyn Folder, index: &Index, checkpoint: &Checkpoint, weights: &Weights) -> Result<Saved> {
    if weights.shards.are_listed_by(index) {
        let opening = Opening::default();
        let finished = sharded::read(index, folder, &opening, &|file| formats::read(file, &opening))?;
        if finished.diff_named(checkpoint, Tolerance::default())?.different.is_empty() {
            return Ok(Saved::default());
        }
    }
    Err(invalid!("it holds another checkpoint, which parts can't replace safely; choose a new folder"))
}
