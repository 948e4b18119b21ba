//! What a folder holds before a save, and which of that the save may use or remove.

use std::collections::BTreeSet;

use super::weights::Weights;
use crate::{
    base::{ErrorKind, Result, invalid},
    files::{OpenOptions, SaveOptions},
    formats::{
        Format, Opening,
        folder::sharded::{self, Index},
    },
    io::{Folder, Store, stays_inside},
};

#[derive(Default)]
pub(super) struct OldFolder {
    files: BTreeSet<String>,
    /// The shards that its index names, in order. An index that is damaged names none.
    shards: Vec<String>,
    /// The weights, if they are one file.
    single_file: Option<String>,
    /// Whether we wrote its index.
    is_ours: bool,
}

impl OldFolder {
    pub(super) fn read(store: &dyn Store, weights: &Weights) -> Result<Self> {
        let folder = store.reader()?;
        let mut old = Self { files: folder.list()?.into_iter().collect(), ..Self::default() };
        let single_files = [Format::Safetensors, Format::PyTorchZip].map(|format| weights.family.single_file(format));
        old.single_file = single_files.into_iter().find(|name| old.files.contains(name));
        if let Some(index) = read_index(&*folder, weights)? {
            old.shards = index.shards().filter(|name| stays_inside(name)).map(String::from).collect();
            old.is_ours = index.is_ours();
        }
        Ok(old)
    }

    /// Refuses a folder that the weights must not go in.
    pub(super) fn check(&self, options: &SaveOptions, weights: &Weights) -> Result<()> {
        let rivals = self.rivals(weights);
        if let Some(rival) = rivals.first()
            && (!weights.is_model || options.part.is_some())
        {
            return Err(invalid!("it holds `{rival}`, which `transformers` would load instead; move that away"));
        }
        // A part expects to find the shards of the others, or its own from an earlier try.
        if options.overwrite || options.part.is_some() {
            return Ok(());
        }
        let mut new_files = weights.usual_names().into_iter().chain([weights.family.index()]);
        if !rivals.is_empty() || new_files.any(|name| self.files.contains(&name)) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        Ok(())
    }

    /// The files that a loader could take for the folder's weights in place of the new ones.
    pub(super) fn rivals(&self, weights: &Weights) -> Vec<String> {
        let first_choices = [weights.family.single_file(Format::Safetensors), weights.family.index()];
        let ours = if weights.has_index { weights.family.index() } else { weights.family.single_file(weights.format) };
        first_choices.into_iter().filter(|name| *name != ours && self.files.contains(name)).collect()
    }

    /// Names for the new shards that the old checkpoint doesn't use: the usual ones, if it leaves them free.
    pub(super) fn free_names(&self, weights: &Weights) -> Result<Vec<String>> {
        if !weights.has_index {
            return Ok(weights.usual_names());
        }
        // Shards that have lost their index are a checkpoint still.
        let in_use: BTreeSet<&String> =
            if self.shards.is_empty() { self.files.iter().collect() } else { self.shards.iter().collect() };
        let spare = weights.family.spare_shards(weights.shards.files.len());
        let mut choices = [weights.usual_names()].into_iter().chain(spare);
        let free = choices.find(|names| !names.iter().any(|name| in_use.contains(name)));
        free.ok_or_else(|| invalid!("its index uses every name that new shards could have; choose a new folder"))
    }

    /// The old file whose mode and owner new shard `number` takes, even if there are now more shards.
    pub(super) fn counterpart<'a>(&'a self, number: usize, usual_name: &'a str) -> &'a str {
        if self.files.contains(usual_name) {
            return usual_name;
        }
        let shard = self.shards.get(number).or(self.shards.last());
        shard.or(self.single_file.as_ref()).map_or(usual_name, String::as_str)
    }

    /// The files to remove once an index names `new_names` instead.
    ///
    /// A save of shards alone keeps another writer's, unless a new one would have taken their name anyway.
    pub(super) fn stale_files(&self, folder: &dyn Folder, weights: &Weights, new_names: &[String]) -> BTreeSet<&str> {
        let replaces_all = self.is_ours || weights.is_model || !weights.read_from.is_empty();
        let usual: BTreeSet<String> = weights.usual_names().into_iter().collect();
        let is_replaced = |name: &&String| name.ends_with(".safetensors") && (replaces_all || usual.contains(*name));
        let mut stale: BTreeSet<&str> = self.shards.iter().filter(is_replaced).map(String::as_str).collect();

        let new: BTreeSet<&str> = new_names.iter().map(String::as_str).collect();
        for name in self.unnamed_shards(weights) {
            if !new.contains(name) && was_written_by_us(folder, name) {
                stale.insert(name);
            }
        }
        if weights.is_model {
            stale.extend(weights.read_from.iter().filter_map(|name| self.files.get(name)).map(String::as_str));
        }
        let index = weights.family.index();
        stale.retain(|name| !new.contains(name) && *name != index);
        stale
    }

    /// The files that look like shards and that no index names, as a killed save leaves them.
    fn unnamed_shards(&self, weights: &Weights) -> Vec<&str> {
        let index = weights.family.index();
        if self.files.iter().any(|name| name.contains(".index.") && *name != index) {
            // That one may name them.
            return Vec::new();
        }
        let named: BTreeSet<&String> = self.shards.iter().collect();
        let unnamed = self.files.iter().filter(|name| weights.family.is_shard(name) && !named.contains(name));
        unnamed.map(String::as_str).collect()
    }
}

/// `None` if the folder has no index, or a damaged one.
pub(super) fn read_index(folder: &dyn Folder, weights: &Weights) -> Result<Option<Index>> {
    let Some(file) = folder.open(&weights.family.index())? else { return Ok(None) };
    match Index::read(&file, &Opening::default()) {
        Ok(index) => Ok(Some(index)),
        Err(error) if error.is_damage() => Ok(None),
        Err(error) => Err(error),
    }
}

fn was_written_by_us(folder: &dyn Folder, name: &str) -> bool {
    let shard = folder.require(name).and_then(|file| OpenOptions::new().open_window(&file));
    shard.is_ok_and(|shard| sharded::has_checksums(&shard))
}
