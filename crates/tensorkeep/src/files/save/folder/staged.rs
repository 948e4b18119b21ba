//! Shards on a disk. All are written in a hidden folder first, so that only quick renames touch the real one.

use super::{old::OldFolder, switch::Switch, weights::Weights, writer::ShardWriter};
use crate::{
    base::Result,
    files::{SaveOptions, save::model::Copies},
    formats::{Saved, folder::sharded::SealedShard},
    io::{LocalStore, Staging, Store},
};

pub(super) fn save(options: &SaveOptions, weights: &Weights, copies: &Copies, store: &LocalStore) -> Result<Saved> {
    let writer = ShardWriter::new(options, weights, &weights.shards.files);
    let mut save = Staged { options, weights, copies, store, writer };
    let index_bytes = if store.path().exists() { save.in_existing_folder()? } else { save.as_new_folder()? };
    let mut saved = save.writer.saved;
    saved.bytes += index_bytes;
    Ok(saved)
}

/// Its methods that commit return the size of the index.
struct Staged<'a> {
    options: &'a SaveOptions,
    weights: &'a Weights,
    copies: &'a Copies,
    store: &'a LocalStore,
    writer: ShardWriter<'a>,
}

impl Staged<'_> {
    /// The hidden folder gets the index and the side files too, and becomes the real one.
    fn as_new_folder(&mut self) -> Result<u64> {
        let mut staging = Staging::beside(self.store.path())?;
        let shards = self.stage(&staging, &OldFolder::default())?;

        let hidden = staging.store()?;
        let mut index = Vec::new();
        if self.weights.has_index {
            index = self.weights.shards.index(&shards)?;
            hidden.write(&self.weights.family.index(), &index)?;
        }
        self.copies.write(&hidden)?;
        if staging.rename_to(self.store.path())? {
            return Ok(index.len() as u64);
        }
        let switch = Switch::begin(self.options, self.weights, self.store)?;
        self.move_in(staging, &shards, switch)
    }

    fn in_existing_folder(&mut self) -> Result<u64> {
        let switch = Switch::begin(self.options, self.weights, self.store)?;
        let staging = Staging::inside(self.store.path())?;
        let shards = self.stage(&staging, &switch.old)?;
        self.move_in(staging, &shards, switch)
    }

    /// Writes the shards under their usual names.
    fn stage(&mut self, staging: &Staging, old: &OldFolder) -> Result<Vec<SealedShard>> {
        let mut shards = Vec::new();
        for (number, name) in self.weights.usual_names().iter().enumerate() {
            let replaced = self.store.path().join(old.counterpart(number, name));
            let mut file = staging.create(name, &replaced)?;
            shards.push(self.writer.write(&self.weights.shards.files[number], name, &mut file)?);
            file.finish()?;
        }
        Ok(shards)
    }

    /// Moves the `staged` shards into the folder, and makes them its checkpoint.
    fn move_in(&self, staging: Staging, staged: &[SealedShard], mut switch: Switch<'_>) -> Result<u64> {
        let names = switch.old.free_names(self.weights)?;
        let mut moved = Vec::new();
        for (shard, name) in staged.iter().zip(&names) {
            staging.move_file(&shard.name, &self.store.path().join(name))?;
            switch.add(name);
            moved.push(SealedShard { name: name.clone(), seal: shard.seal });
        }
        drop(staging);
        self.store.sync()?;
        let index_bytes = switch.commit(&moved)?;
        switch.remove_stale(&names)?;
        self.copies.write(self.store)?;

        // The save is done. But if the shards had to take spare names, the usual ones are free now.
        if moved != staged && self.link(&moved, staged, &mut switch).is_ok() {
            let index_bytes = switch.commit(staged)?;
            for name in &names {
                let _harmless_if_it_stays = self.store.remove(name);
            }
            return switch.finish(staged).map(|()| index_bytes);
        }
        switch.finish(&moved).map(|()| index_bytes)
    }

    /// Gives each shard its usual name as well. Where there are no hard links it fails, and the spare names stay.
    fn link(&self, spare: &[SealedShard], usual: &[SealedShard], switch: &mut Switch<'_>) -> Result<()> {
        for (spare, usual) in spare.iter().zip(usual) {
            self.store.link(&spare.name, &usual.name)?;
            switch.add(&usual.name);
        }
        self.store.sync()
    }
}
