//! Saving a model's folder, so that it loads as the old model or the new, or not at all, and never as a mix.
//!
//! All is written before anything in the folder changes. If only the weights change, one rename switches them: that of
//! the one file, or of the index, which is what makes shards a checkpoint. So:
//!
//! 1. The index is written after all the shards that it names, and holds a seal of each.
//! 2. No shard is replaced or removed while the index names it.
//! 3. One save at a time has the folder's lock. Where a place can't lock, the seals still let no mix be opened.
//!
//! If side files or several components change too, no one rename will do, and the folder is unloadable in between.
//!
//! | module | is for | writes |
//! | --- | --- | --- |
//! | [`staged`] | a disk | in a hidden folder, and then moves the files in |
//! | [`bucket`] | a bucket, where nothing can be moved | uploads that are completed last, and shards under free names |
//! | [`parts`] | several processes | in place, in a folder that has no index yet |

mod bucket;
pub(super) mod config;
mod existing;
mod fingerprint;
mod old;
mod parts;
pub(super) mod selection;
mod side_files;
mod staged;
mod switch;
mod weights;
mod writer;

use std::path::Path;

use tensorkeep_core::{
    base::{ErrorKind, Result, Warning, Watch, invalid},
    io::{AtomicFile, LocalStore, Lock, NewFile, Sink, Store, location},
};
use tensorkeep_formats::Format;

use self::{existing::Existing, parts::Part, side_files::SideFiles, weights::Weights, writer::Writer};
use super::{SaveOptions, Saved, path::Run, wholes};
use crate::{
    checkpoint::Checkpoint,
    files::{ModelFolder, place},
    model::library_files::CONFIG,
};

/// It is not a checkpointer's lock, so a run may export its model to its own folder.
const LOCK_NAME: &str = ".tensorkeep-save.lock";

/// All that is to be in the folder.
struct FolderPlan<'a> {
    options: &'a SaveOptions,
    path: &'a Path,
    /// One, or one for each component of a pipeline.
    components: Vec<Weights<'a>>,
    side_files: SideFiles,
    is_pipeline: bool,
    /// Whether the folder is the one that the model was opened from, or in.
    is_in_place: bool,
}

/// The weights are one file in `format`, or else shards.
pub(super) fn save(
    options: &SaveOptions,
    model: &ModelFolder,
    format: Format,
    path: &Path,
    watch: &Watch,
    run: Run,
) -> Result<Saved> {
    // Every refusal that can be foreseen comes before the first write.
    let part = options.part.map(|(rank, count)| Part::new(rank, count)).transpose()?;
    let plan = FolderPlan::new(options, model, format, path)?;
    let rehearsed = plan.rehearse()?;
    let store = place::store(path)?;
    let is_local = location::as_url(path).is_none();
    if is_local {
        LocalStore::check(if part.is_some() { first_missing(path) } else { path })?;
        wholes::check_outside_hub_cache(path)?;
    }
    let mut saved = plan.account(&*store)?;

    let mut writer = Writer::new(watch, &plan.components, part);
    let existing = match part {
        _ if run == Run::Dry => Existing::survey(&plan, &*store)?,
        Some(part) => part.save(&plan, &*store, &mut writer)?,
        None if is_local => staged::save(&plan, &LocalStore::new(path)?, &mut writer)?,
        None => bucket::save(&plan, &*store, &mut writer)?,
    };
    let written = if run == Run::Dry { rehearsed } else { writer.saved };
    saved.bytes = written.bytes + existing.to_write.iter().map(|file| file.content.len()).sum::<u64>();
    saved.overflows = written.overflows;
    saved.decoded = written.decoded;
    written.warnings.into_iter().for_each(|warning| saved.warn(warning));
    saved.side_files = existing.to_write.iter().map(|file| file.path.clone()).collect();
    saved.removed = existing.stale_side_files;
    Ok(saved)
}

impl Checkpoint {
    /// Writes what was [set](Self::set_config) to the `config.json` on disk that it was opened with, and no weights.
    ///
    /// It is an error if the weights were changed, or would no longer match it.
    pub fn save_config(&self) -> Result<Saved> {
        let save = || {
            let folder = self.contents.origin.folder.as_deref();
            let Some((folder, path)) = folder.and_then(|folder| Some((folder, folder.local_path()?))) else {
                return Err(invalid!("it was not opened from a folder on disk"));
            };
            let on_disk = self.model.described.as_ref().map(|described| described.tensors());
            let are_others = on_disk.is_some_and(|on_disk| {
                on_disk.len() != self.tensors().len()
                    || on_disk
                        .iter()
                        .zip(self.tensors())
                        .any(|(old, new)| (old.name(), old.shape()) != (new.name(), new.shape()))
            });
            if are_others || !self.history.rules.is_empty() {
                return Err(invalid!("its weights were changed, so those must be saved too"));
            }
            wholes::check_outside_hub_cache(path)?;
            let _lock = lock(&LocalStore::new(path)?)?;
            let updated = config::updated(folder.require(CONFIG)?, self, false)?;
            self.policy.check(&updated.mismatch)?;
            let mut file = Box::new(AtomicFile::create(&path.join(CONFIG), true)?);
            file.append(&updated.content.to_vec()?)?;
            file.commit()?;
            let (bytes, warnings) = (updated.content.len(), updated.mismatch.into_iter().collect());
            Ok(Saved { bytes, warnings, config_keys: updated.followed, ..Saved::default() })
        };
        save().map_err(|error| self.blame(error))
    }
}

impl<'a> FolderPlan<'a> {
    fn new(options: &'a SaveOptions, model: &'a ModelFolder, format: Format, path: &'a Path) -> Result<Self> {
        let source = model.source();
        let opened = model.first().contents.origin.file.as_deref().map(Path::new);
        let is_in_place = match source.and_then(|folder| folder.local_path()) {
            Some(source) => location::are_same(source, path),
            None => opened.is_some_and(|opened| location::as_url(path).is_some() && opened.starts_with(path)),
        };
        let mut components = Vec::new();
        for (name, checkpoint) in model.components() {
            components.push(Weights::new(options, checkpoint, format, name, is_in_place)?);
        }
        let side_files = SideFiles::of(model, &components, &options.include)?;
        Ok(Self { options, path, components, side_files, is_pipeline: model.pipeline.is_some(), is_in_place })
    }

    /// Makes every check that writing the weights would, and counts their bytes.
    fn rehearse(&self) -> Result<Saved> {
        let mut saved = Saved::default();
        self.components.iter().try_for_each(|weights| weights.rehearse(&mut saved))?;
        Ok(saved)
    }

    /// What is known of the outcome before the folder is looked at. It fails if a warning is not to pass.
    fn account(&self, store: &dyn Store) -> Result<Saved> {
        let mut saved = Saved::default();
        for weights in &self.components {
            let own = &weights.plan.saved;
            saved.values.extend_from_slice(&own.values);
            saved.values_left_behind.extend_from_slice(&own.values_left_behind);
            own.warnings.iter().for_each(|warning| saved.warn(warning.clone()));
        }
        // In place they are where they were.
        if !self.is_in_place {
            saved.left_behind.clone_from(&self.side_files.left_behind);
            saved.warnings.extend_from_slice(&self.side_files.warnings);
        }
        saved.config_keys.clone_from(&self.side_files.followed);
        saved.warnings.extend_from_slice(&self.side_files.mismatches);
        if !self.side_files.has_config()
            && let Some(file) = store.reader()?.open(CONFIG)?
        {
            saved.warnings.extend(config::check_against(&file, self.components[0].plan.checkpoint).err());
        }
        let is_one_file = !self.components[0].has_index;
        if is_one_file && !self.side_files.has_config() && !existing::has_config(store)? {
            saved.warn(Warning::NoConfig);
        }
        self.components[0].plan.checkpoint.policy.check(&saved.warnings)?;
        Ok(saved)
    }

    /// The folder of one component, to write in.
    fn store_of(&self, weights: &Weights<'_>) -> Result<std::sync::Arc<dyn Store>> {
        let mut path = self.path.as_os_str().to_owned();
        if !location::is_spelled_as_folder(self.path) {
            path.push("/");
        }
        path.push(weights.path_of(""));
        place::store(path.as_ref())
    }
}

/// `None` where the place can't lock, as on some mounts, and in buckets without conditional writes.
fn lock(store: &dyn Store) -> Result<Option<Lock>> {
    match store.lock(LOCK_NAME) {
        Ok(lock) => Ok(Some(lock)),
        Err(error) if matches!(error.kind(), ErrorKind::Locked) => Err(error),
        // Any other fault shows at the first write.
        Err(_) => Ok(None),
    }
}

/// The outermost folder that a part may have to make. Parts make any above theirs, since none of them is the first.
fn first_missing(path: &Path) -> &Path {
    path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).last().unwrap_or(path)
}
