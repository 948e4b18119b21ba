//! A folder on a disk. All is written in a hidden folder first, so that only quick renames touch the real one.

use tensorkeep_core::{
    base::Result,
    io::{Exchange, LocalStore, Sink, Staging, Store},
};
use tensorkeep_formats::folder::{PIPELINE_INDEX, sharded::SealedShard};

use super::{
    FolderPlan, existing::Existing, lock, old::OldWeights, side_files::SideFile, switch::Switch, weights::Weights,
    writer::Writer,
};

/// Returns what the folder held.
pub(super) fn save(plan: &FolderPlan<'_>, store: &LocalStore, writer: &mut Writer<'_>) -> Result<Existing> {
    let mut staged = None;
    if !store.path().exists() {
        let nothing = Existing::nothing(plan);
        let mut whole = Staged::write(plan, store, Staging::beside(store.path())?, &nothing, writer)?;
        if whole.staging.rename_to(store.path())? {
            return Ok(nothing);
        }
        staged = Some(whole);
    }

    // Until it has the lock, another save could change the folder.
    let _lock = lock(store)?;
    let existing = Existing::survey(plan, store)?;
    let staged = match staged {
        Some(staged) => staged,
        None => Staged::write(plan, store, Staging::inside(store.path())?, &existing, writer)?,
    };
    if existing.changes_only_weights(plan) {
        staged.switch_weights(&plan.components[0], &existing.weights[0])?;
    } else {
        staged.exchange(plan, &existing)?;
    }
    Ok(existing)
}

/// The new files, under their usual paths in a hidden folder.
struct Staged<'a> {
    store: &'a LocalStore,
    staging: Staging,
    /// Of each component.
    shards: Vec<Vec<SealedShard>>,
}

impl<'a> Staged<'a> {
    fn write(
        plan: &FolderPlan<'_>,
        store: &'a LocalStore,
        staging: Staging,
        existing: &Existing,
        writer: &mut Writer<'_>,
    ) -> Result<Self> {
        let mut staged = Self { store, staging, shards: Vec::new() };
        for file in existing.to_write.iter().filter(|file| file.path != PIPELINE_INDEX).chain(pipeline_index(plan)) {
            staged.put(&file.path, &file.path, |sink| file.write_to(sink))?;
        }
        for (weights, old) in plan.components.iter().zip(&existing.weights) {
            let mut shards = Vec::new();
            for (number, (name, shard)) in weights.usual_names().iter().zip(&weights.shards.files).enumerate() {
                let replaced = weights.path_of(old.counterpart(number, name));
                shards.push(
                    staged.put(&weights.path_of(name), &replaced, |sink| writer.write(weights, shard, name, sink))?,
                );
            }
            if weights.has_index {
                let (path, index) = (weights.path_of(&weights.entry_point()), weights.shards.index(&shards)?);
                staged.put(&path, &path, |sink| sink.append(&index))?;
                writer.saved.bytes += index.len() as u64;
            }
            staged.shards.push(shards);
        }
        Ok(staged)
    }

    /// Writes the file `path`, with the mode and the owner of the folder's file `replaced`.
    fn put<T>(&self, path: &str, replaced: &str, write: impl FnOnce(&mut dyn Sink) -> Result<T>) -> Result<T> {
        let mut file = self.staging.create(path, &self.store.path().join(replaced))?;
        let outcome = write(&mut file)?;
        file.finish()?;
        Ok(outcome)
    }

    /// Takes the old weights out before any side file changes, and puts the new ones in after all have. So the folder
    /// never loads as a mix, and an error puts all back.
    fn exchange(self, plan: &FolderPlan<'_>, existing: &Existing) -> Result<()> {
        let index: Vec<String> = pipeline_index(plan).map(|file| file.path.clone()).into_iter().collect();
        let is_other = |path: &&String| !index.contains(path);
        let mut exchange = Exchange::begin(self.store.path())?;
        if self.store.path().join(PIPELINE_INDEX).symlink_metadata().is_ok() {
            exchange.remove(&index)?;
        }
        for (weights, old) in plan.components.iter().zip(&existing.weights) {
            exchange.remove(&old.replaced.iter().map(|name| weights.path_of(name)).collect::<Vec<_>>())?;
        }
        let old_side_files = existing.overwritten.iter().chain(&existing.stale_side_files);
        exchange.remove(&old_side_files.filter(is_other).cloned().collect::<Vec<_>>())?;

        let new_side_files = existing.to_write.iter().map(|file| &file.path);
        exchange.add(&self.staging, &new_side_files.filter(is_other).cloned().collect::<Vec<_>>())?;
        for weights in &plan.components {
            exchange.add(
                &self.staging,
                &weights.usual_names().iter().map(|name| weights.path_of(name)).collect::<Vec<_>>(),
            )?;
            if weights.has_index {
                exchange.add(&self.staging, &[weights.path_of(&weights.entry_point())])?;
            }
        }
        exchange.add(&self.staging, &index)?;
        exchange.finish();
        Ok(())
    }

    /// Moves the weights into the folder, and makes them its checkpoint at a stroke.
    fn switch_weights(self, weights: &Weights<'_>, old: &OldWeights) -> Result<()> {
        let Self { store, staging, shards } = self;
        let staged = &shards[0];
        let mut switch = Switch::new(store, weights, old);
        let names = old.free_names(weights)?;
        let mut moved = Vec::new();
        for (shard, name) in staged.iter().zip(&names) {
            staging.move_file(&shard.name, &store.path().join(name))?;
            switch.add(name);
            moved.push(SealedShard { name: name.clone(), seal: shard.seal });
        }
        drop(staging);
        store.sync()?;
        switch.commit(&moved)?;
        switch.remove_stale(&names);

        // The save is done. But if the shards had to take spare names, the usual ones are free now.
        if moved != *staged && link(store, &moved, staged, &mut switch).is_ok() {
            switch.commit(staged)?;
            for name in &names {
                let _harmless_if_it_stays = store.remove(name);
            }
            return switch.finish(staged);
        }
        switch.finish(&moved)
    }
}

/// It is what makes a pipeline loadable, so it goes first and comes last even if it doesn't change.
fn pipeline_index<'a>(plan: &'a FolderPlan<'_>) -> Option<&'a SideFile> {
    plan.side_files.files.iter().find(|file| file.path == PIPELINE_INDEX)
}

/// Gives each shard its usual name as well. Where there are no hard links it fails, and the spare names stay.
fn link(store: &LocalStore, spare: &[SealedShard], usual: &[SealedShard], switch: &mut Switch<'_>) -> Result<()> {
    for (spare, usual) in spare.iter().zip(usual) {
        store.link(&spare.name, &usual.name)?;
        switch.add(&usual.name);
    }
    store.sync()
}
