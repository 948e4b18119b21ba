//! A folder in a bucket, where nothing can be moved or put back.
//!
//! Shards go straight to names that the old index doesn't use, and every other upload is left incomplete until all are
//! there. If side files change, the configuration is then removed first and comes last, so that nothing loads a mix.

use tensorkeep_core::{
    base::Result,
    io::{NewFile, Store},
};
use tensorkeep_formats::folder::{PIPELINE_INDEX, sharded::SealedShard};

use super::{
    FolderPlan, existing::Existing, lock, old::OldWeights, side_files::SideFile, switch::Switch, weights::Weights,
    writer::Writer,
};

/// Returns what the folder held.
pub(super) fn save(plan: &FolderPlan<'_>, store: &dyn Store, writer: &mut Writer<'_>) -> Result<Existing> {
    let _lock = lock(store)?;
    let existing = Existing::survey(plan, store)?;
    let components = if plan.is_pipeline { &plan.components[..] } else { &[] };
    let own_stores = components.iter().map(|weights| plan.store_of(weights)).collect::<Result<Vec<_>>>()?;

    let mut uploads = Vec::new();
    for (number, (weights, old)) in plan.components.iter().zip(&existing.weights).enumerate() {
        let own_store = own_stores.get(number).map_or(store, |own| &**own);
        uploads.push(Uploaded::new(weights, old, own_store, writer)?);
    }
    let mut entry_points = Vec::new();
    if !existing.changes_only_weights(plan) {
        entry_points.extend(plan.side_files.files.iter().filter(|file| file.is_entry_point()));
        entry_points.sort_by_key(|file| file.path == PIPELINE_INDEX);
    }
    let upload = |file: &SideFile| -> Result<Box<dyn NewFile>> {
        let mut upload = store.create(&file.path)?;
        file.write_to(&mut *upload)?;
        Ok(upload)
    };
    let others = existing.to_write.iter().filter(|file| !file.is_entry_point());
    let side_files = others.chain(entry_points.iter().copied()).map(upload).collect::<Result<Vec<_>>>()?;

    for path in entry_points.iter().rev().map(|file| &file.path).chain(&existing.stale_side_files) {
        store.remove(path)?;
    }
    for upload in uploads {
        writer.saved.bytes += upload.commit()?;
    }
    side_files.into_iter().try_for_each(NewFile::commit)?;
    Ok(existing)
}

/// Weights that are in the bucket, and not yet its checkpoint.
struct Uploaded<'a> {
    switch: Switch<'a>,
    shards: Vec<SealedShard>,
    /// Weights that are one file, which replaces the old one as it is completed.
    incomplete: Option<Box<dyn NewFile>>,
}

impl<'a> Uploaded<'a> {
    fn new(
        weights: &'a Weights<'a>,
        old: &'a OldWeights,
        store: &'a dyn Store,
        writer: &mut Writer<'_>,
    ) -> Result<Self> {
        let mut uploaded = Self { switch: Switch::new(store, weights, old), shards: Vec::new(), incomplete: None };
        for (shard, name) in weights.shards.files.iter().zip(old.free_names(weights)?) {
            let mut file = store.create(&name)?;
            uploaded.shards.push(writer.write(weights, shard, &name, &mut *file)?);
            if weights.has_index {
                file.commit()?;
                uploaded.switch.add(&name);
            } else {
                uploaded.incomplete = Some(file);
            }
        }
        Ok(uploaded)
    }

    /// Returns the size of the index.
    fn commit(mut self) -> Result<u64> {
        self.incomplete.map_or(Ok(()), NewFile::commit)?;
        let index_bytes = self.switch.commit(&self.shards)?;
        self.switch.remove_stale(&self.shards.iter().map(|shard| shard.name.clone()).collect::<Vec<_>>());
        self.switch.finish(&self.shards)?;
        Ok(index_bytes)
    }
}
