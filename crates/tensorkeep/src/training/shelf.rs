//! Putting steps into a training folder, and taking old ones out.

use std::sync::Arc;

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Allow, Convention, Error, Result, invalid},
    io::Store,
};
use tensorkeep_formats::{
    Format, Json, Opening,
    folder::steps::{self, Listed, MANIFEST, Manifest, PENDING, PartFile},
    to_json,
};

use super::{
    parts::{Content, Parts},
    retention::Retention,
};
use crate::files::SaveOptions;

/// Which end of the metric is best.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Best {
    /// As for a loss.
    Lowest,
    /// As for an accuracy.
    Highest,
}

/// What saving a step did. The step itself is safely on disk.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StepSaved {
    /// Its number.
    pub step: u64,
    /// The numbers of the older steps that were removed.
    pub removed: Vec<u64>,
    /// Why older steps, or the leftovers of a killed save, could not be removed. The next save tries again.
    pub failed_removals: Vec<Error>,
}

#[derive(Clone)]
pub(super) struct Shelf {
    pub(super) store: Arc<dyn Store>,
    pub(super) keep_last: usize,
    pub(super) best: Option<Best>,
}

impl Shelf {
    pub(super) fn list(&self) -> Result<Vec<Listed>> {
        steps::list(&*self.store.reader()?, &Opening::default())
    }

    /// The steps that have a metric, the best first, and of equals the latest.
    pub(super) fn ranked<'a>(&self, steps: &'a [Listed]) -> Vec<&'a Listed> {
        let metric = |step: &Listed| {
            step.manifest
                .as_ref()
                .ok()?
                .metric
                .zip(self.best)
                .map(|(metric, best)| if best == Best::Lowest { metric } else { -metric })
        };
        let mut ranked: Vec<_> = steps.iter().filter_map(|step| Some((metric(step)?, step))).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, step)| step).collect()
    }

    pub(super) fn save(&self, step: u64, parts: &Parts) -> Result<StepSaved> {
        let (folder, mut manifest) = self.next(step, parts.metric, checked(parts, None)?)?;
        let begun = self.store.write(&format!("{folder}/{PENDING}"), to_json(&manifest)?.as_bytes());
        let written = begun.and_then(|()| write_parts(&*self.store, &folder, parts, &mut manifest.parts));
        self.finish(&folder, &manifest, written)
    }

    /// The folder and the manifest of a new step.
    pub(super) fn next(&self, step: u64, metric: Option<f64>, files: Vec<PartFile>) -> Result<(String, Manifest)> {
        let serial =
            1 + self.list()?.iter().flat_map(|step| &step.manifest).map(|manifest| manifest.serial).max().unwrap_or(0);
        // A step that is saved again gets a folder of its own, so that the old one lasts until the new one is whole.
        let taken = self.store.reader()?.subfolders()?;
        let names =
            [format!("step-{step:08}")].into_iter().chain((serial..).map(|serial| format!("step-{step:08}.{serial}")));
        let folder = names.into_iter().find(|name| !taken.contains(name)).unwrap_or_default();
        Ok((folder, Manifest::new(step, serial, metric, files)))
    }

    /// Makes the folder a step if its files were `written`, and otherwise clears it.
    pub(super) fn finish(&self, folder: &str, manifest: &Manifest, written: Result<()>) -> Result<StepSaved> {
        let written =
            written.and_then(|()| self.store.write(&format!("{folder}/{MANIFEST}"), to_json(manifest)?.as_bytes()));
        let mut saved = StepSaved { step: manifest.step, failed_removals: self.clear_leftovers(), removed: Vec::new() };
        written?;
        match self.list() {
            Ok(steps) => self.remove_old(&steps, folder, &mut saved),
            Err(error) => saved.failed_removals.push(error),
        }
        Ok(saved)
    }

    fn remove_old(&self, steps: &[Listed], just_saved: &str, saved: &mut StepSaved) {
        let mut retention = Retention::new(self, just_saved);
        let kept = retention.kept(steps);
        saved.failed_removals.extend(retention.failed_reads);
        for Listed { name, manifest } in steps.iter().filter(|step| !kept.contains(step.name.as_str())) {
            let Ok(manifest) = manifest else { continue };
            match self.remove(name, manifest) {
                Ok(()) => saved.removed.push(manifest.step),
                Err(error) => saved.failed_removals.push(error.in_file(Some(name))),
            }
        }
    }

    /// Returns whether there was such a step.
    pub(super) fn remove_numbered(&self, number: u64) -> Result<bool> {
        let mut steps = self.list()?;
        steps.retain(|step| step.has_number(number));
        // A step that was saved again may still have its older folder, which must not outlast the newer.
        for Listed { name, manifest } in steps.iter().rev() {
            self.remove(name, &manifest.clone()?).map_err(|error| error.in_file(Some(name)))?;
        }
        Ok(!steps.is_empty())
    }

    fn remove(&self, name: &str, manifest: &Manifest) -> Result<()> {
        // First it stops being a step, so that a kill half way leaves no damaged one.
        self.store.write(&format!("{name}/{PENDING}"), to_json(manifest)?.as_bytes())?;
        self.store.remove(&format!("{name}/{MANIFEST}"))?;
        self.clear(name)
    }

    pub(super) fn clear_leftovers(&self) -> Vec<Error> {
        match self.store.reader().and_then(|reader| steps::step_folders(&*reader)) {
            Ok(names) => names.iter().filter_map(|name| Some(self.clear(name).err()?.in_file(Some(name)))).collect(),
            Err(error) => vec![error],
        }
    }

    /// Removes the files of a step that is pending and not whole, and none that its manifest doesn't name.
    fn clear(&self, name: &str) -> Result<()> {
        let folder = self.store.reader()?.child(name)?;
        if let Some(pending) = Manifest::read(&*folder, PENDING, &Opening::default())? {
            if folder.open(MANIFEST)?.is_none() {
                pending.parts.iter().try_for_each(|part| self.store.remove(&format!("{name}/{}", part.file)))?;
            }
            self.store.remove(&format!("{name}/{PENDING}"))?;
        }
        self.store.tidy(name)
    }
}

/// Writes each part to its file, and notes that file's checksum.
pub(super) fn write_parts(store: &dyn Store, folder: &str, parts: &Parts, files: &mut [PartFile]) -> Result<()> {
    // A step is no published file, and must resume with all that it was given.
    let options = SaveOptions::new().values(true).cancel_on(parts.cancel.clone());
    for (part, (_, content)) in files.iter_mut().zip(&parts.parts) {
        let content = content.as_ref().map_err(Clone::clone)?;
        let mut file = store.create(&format!("{folder}/{}", part.file))?;
        (part.index_bytes, part.index_crc32) = match content {
            Content::Tensors(checkpoint) => {
                // A part is for this library to read back, and may be an optimizer that has no state yet.
                let as_it_is = checkpoint.clone().allow(Allow::Empty).allow(Allow::PyTorchLayout);
                options.write(&as_it_is, format_of(content), &mut *file)?.index
            }
            Content::State(value) => {
                let json = to_json(&Json(value))?;
                file.append(json.as_bytes())?;
                (json.len() as u64, crc32fast::hash(json.as_bytes()))
            }
        };
        file.commit()?;
    }
    Ok(())
}

/// Burn's own loaders read burnpack, and safetensors holds more types.
fn format_of(content: &Content) -> Format {
    match content {
        Content::Tensors(checkpoint) if checkpoint.convention() == Some(Convention::Burn) => Format::Burnpack,
        _ => Format::Safetensors,
    }
}

/// Each part's file.
pub(super) fn checked(parts: &Parts, rank: Option<usize>) -> Result<Vec<PartFile>> {
    // Some file systems ignore case.
    let mut names: HashSet<String> = ["tensorkeep-step", "tensorkeep-pending"].map(String::from).into();
    let mut files = Vec::new();
    for (name, content) in &parts.parts {
        let is_plain = !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c));
        if !is_plain || !names.insert(name.to_lowercase()) {
            return Err(invalid!(
                "a part's name must be unique, and made of letters, digits, `_` and `-`; `{name}` is not"
            ));
        }
        let content = content.as_ref().map_err(Clone::clone)?;
        let extension = match (content, format_of(content)) {
            (Content::State(_), _) => "json",
            (_, Format::Burnpack) => "bpk",
            _ => "safetensors",
        };
        let file = match rank {
            Some(rank) => format!("{name}.rank-{rank}.{extension}"),
            None => format!("{name}.{extension}"),
        };
        files.push(PartFile { name: name.clone(), file, rank, ..PartFile::default() });
    }
    Ok(files)
}
