//! The weights that a folder holds before a save, and which of them the save may use or remove.

use std::collections::BTreeSet;

use tensorkeep_core::{
    base::{Result, invalid},
    io::{Folder, stays_inside},
};
use tensorkeep_formats::{
    Format, Opening,
    folder::{
        Family, UsualName, is_weights,
        sharded::{self, Index},
    },
};

use super::{FolderPlan, existing::list, weights::Weights};

#[derive(Default)]
pub(super) struct OldWeights {
    files: BTreeSet<String>,
    /// The shards that its safetensors index names, in order. An index that is damaged names none.
    shards: Vec<String>,
    /// The files that go when the new weights come, with those that a loader looks for first.
    pub(super) replaced: Vec<String>,
}

impl OldWeights {
    pub(super) fn read(folder: &dyn Folder, weights: &Weights<'_>, plan: &FolderPlan<'_>) -> Result<Self> {
        let mut old = Self { files: list(folder)?.into_iter().collect(), ..Self::default() };
        old.shards = shards_of(folder, &weights.family.index())?;

        // A whole new model leaves no copy of the old one, which some way of loading would pair with its side files.
        let replaces_model = plan.side_files.has_config() && !plan.is_in_place;
        let is_copy = |name: &str| {
            UsualName::parse(name).is_some_and(|usual| usual.family == weights.family && usual.is_plain_or_copy())
        };
        let mut first_choices = old.rivals(weights);
        first_choices.push(weights.entry_point());
        let is_replaced = |name: &&String| first_choices.contains(name) || (replaces_model && is_copy(name));
        let entry_points: Vec<String> = old.files.iter().filter(is_replaced).cloned().collect();

        let mut members: BTreeSet<String> =
            weights.usual_names().into_iter().chain(weights.read_from.iter().cloned()).collect();
        for index in entry_points.iter().filter(|name| UsualName::parse(name).is_some_and(|usual| usual.is_index())) {
            members.extend(shards_of(folder, index)?.into_iter().filter(|shard| is_weights(shard)));
        }
        members.extend(
            old.unnamed_shards(weights).filter(|name| replaces_model || was_written_by_us(folder, name)).cloned(),
        );
        members.retain(|name| old.files.contains(name) && !entry_points.contains(name));
        old.replaced = entry_points.into_iter().chain(members).collect();
        Ok(old)
    }

    pub(super) fn has_any(&self) -> bool {
        self.files.iter().any(|name| is_weights(name))
    }

    /// A file for which the save needs leave to overwrite. It fails on one that no leave would make right.
    pub(super) fn in_the_way(&self, weights: &Weights<'_>, plan: &FolderPlan<'_>) -> Result<Option<&str>> {
        let is_adapter = weights.family == Family::Peft;
        let is_other_kind =
            |name: &&String| UsualName::parse(name).is_some_and(|usual| (usual.family == Family::Peft) != is_adapter);
        if let Some(other) = self.files.iter().find(is_other_kind).filter(|_| !plan.is_in_place) {
            return Err(invalid!(
                "it holds `{other}`, and a model and an adapter can't share a folder; choose another"
            ));
        }
        let is_part = plan.options.part.is_some();
        if let Some(rival) = self.rivals(weights).first().filter(|_| is_part) {
            return Err(invalid!("it holds `{rival}`, which `transformers` would load instead; move that away"));
        }
        // A part expects to find the shards of the others, or its own from an earlier try.
        let is_expected = |name: &str| is_part && (weights.family.is_shard(name) || name == weights.entry_point());
        let mut others = self.files.iter().map(String::as_str).filter(|name| is_weights(name) && !is_expected(name));
        Ok(others.next().filter(|_| !plan.options.overwrite))
    }

    /// The files that a loader could take for the folder's weights in place of the new ones.
    pub(super) fn rivals(&self, weights: &Weights<'_>) -> Vec<String> {
        let first_choices = [weights.family.single_file(Format::Safetensors), weights.family.index()];
        first_choices.into_iter().filter(|name| *name != weights.entry_point() && self.files.contains(name)).collect()
    }

    /// Names for the new shards that the old checkpoint doesn't use: the usual ones, if it leaves them free.
    pub(super) fn free_names(&self, weights: &Weights<'_>) -> Result<Vec<String>> {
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
        shard.or(self.replaced.first()).map_or(usual_name, String::as_str)
    }

    /// The files that look like shards and that no index names, as a killed save leaves them.
    fn unnamed_shards(&self, weights: &Weights<'_>) -> impl Iterator<Item = &String> {
        let (index, family) = (weights.family.index(), weights.family);
        let another_may_name_them = self.files.iter().any(|name| name.contains(".index.") && *name != index);
        let named: BTreeSet<&String> = self.shards.iter().collect();
        self.files.iter().filter(move |name| !another_may_name_them && family.is_shard(name) && !named.contains(name))
    }
}

/// `None` if the folder has no such index, or a damaged one.
pub(super) fn read_index(folder: &dyn Folder, name: &str) -> Result<Option<Index>> {
    let Some(file) = folder.open(name)? else { return Ok(None) };
    match Index::read(&file, &Opening::default()) {
        Ok(index) => Ok(Some(index)),
        Err(error) if error.is_damage() => Ok(None),
        Err(error) => Err(error),
    }
}

fn shards_of(folder: &dyn Folder, index: &str) -> Result<Vec<String>> {
    let index = read_index(folder, index)?;
    Ok(index.iter().flat_map(Index::shards).filter(|name| stays_inside(name)).map(String::from).collect())
}

fn was_written_by_us(folder: &dyn Folder, name: &str) -> bool {
    let shard = folder.require(name).and_then(|file| tensorkeep_formats::read(&file, &Opening::default()));
    shard.is_ok_and(|shard| sharded::has_checksums(&shard))
}
