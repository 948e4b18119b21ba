//! A step that several processes write together. How they talk to each other is the caller's business.

use std::{fmt, path::Path, sync::Arc};

use tensorkeep_core::{
    base::{Result, invalid},
    io::Store,
};
use tensorkeep_formats::{
    Opening,
    folder::steps::{Listed, MANIFEST, Manifest, PENDING, PartFile},
    to_json,
};

use super::{
    checkpointer::Checkpointer,
    parts::Parts,
    shelf::{self, StepSaved},
    step::Step,
};
use crate::files::place;

/// One process's access to a training folder whose [`Checkpointer`] another may hold.
///
/// Each rank [lists](Self::list) its files, the checkpointer [reserves](Checkpointer::reserve) a folder for them all,
/// each rank [writes](Self::write), and the checkpointer [commits](Checkpointer::commit). Parts of one name are joined.
#[doc(hidden)]
#[derive(Clone)]
pub struct Rank {
    store: Arc<dyn Store>,
    number: usize,
}

impl Rank {
    pub fn open(folder: impl AsRef<Path>, number: usize) -> Result<Self> {
        Ok(Self { store: place::store(folder.as_ref())?, number })
    }

    /// The files that these parts will take, as text to send.
    pub fn list(&self, parts: &Parts) -> Result<String> {
        to_json(&shelf::checked(parts, Some(self.number))?)
    }

    /// Returns the files with their checksums, as text to send, once they are on disk.
    pub fn write(&self, step_folder: &str, parts: &Parts) -> Result<String> {
        let mut files = shelf::checked(parts, Some(self.number))?;
        shelf::write_parts(&*self.store, step_folder, parts, &mut files)?;
        to_json(&files)
    }

    /// Opens a step, and reads none of its tensors. Each is checked when it is read.
    pub fn unread_step(&self, step_folder: &str) -> Result<Step> {
        let manifest = read_manifest(&*self.store, step_folder, MANIFEST);
        Step::unread(&*self.store, &Listed { name: step_folder.into(), manifest })
    }
}

impl fmt::Debug for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rank").field(&self.number).finish()
    }
}

#[doc(hidden)]
impl Checkpointer {
    /// Returns the name of the folder in which the ranks are to write the files that they have listed.
    pub fn reserve(&mut self, step: u64, metric: Option<f64>, listed: &[String]) -> Result<String> {
        let (folder, manifest) =
            self.shelf.next(step, Parts::new().metric(metric.unwrap_or(f64::NAN)).metric, files(listed)?)?;
        self.shelf.store.write(&format!("{folder}/{PENDING}"), to_json(&manifest)?.as_bytes())?;
        Ok(folder)
    }

    /// Makes a step of the files that the ranks have written, and removes the steps that are no longer kept.
    pub fn commit(&mut self, step_folder: &str, written: &[String]) -> Result<StepSaved> {
        let store = &*self.shelf.store;
        let manifest = Manifest { parts: files(written)?, ..read_manifest(store, step_folder, PENDING)? };
        let whole = Step::unread(store, &Listed { name: step_folder.into(), manifest: Ok(manifest.clone()) });
        let whole = whole.map(drop).map_err(|error| match error.is_damage() {
            true => invalid!("the ranks' files don't form a complete step; do all ranks see the same folder? {error}"),
            false => error,
        });
        self.shelf.finish(step_folder, &manifest, whole)
    }

    /// Removes the files of a step that will not be committed. The next save tries again if that fails.
    pub fn abandon(&mut self) {
        self.shelf.clear_leftovers();
    }

    /// The folders of the steps, the latest or the `best` first.
    pub fn step_folders(&mut self, best: bool) -> Result<Vec<String>> {
        let steps = self.shelf.list()?;
        let in_order = if best { self.shelf.ranked(&steps) } else { steps.iter().collect() };
        Ok(in_order.into_iter().map(|step| step.name.clone()).collect())
    }
}

fn read_manifest(store: &dyn Store, step_folder: &str, name: &str) -> Result<Manifest> {
    let manifest = Manifest::read(&*store.reader()?.child(step_folder)?, name, &Opening::default())?;
    manifest.ok_or_else(|| invalid!("`{step_folder}/{name}` is not there; do all ranks see the same folder?"))
}

fn files(of_each_rank: &[String]) -> Result<Vec<PartFile>> {
    let mut files = Vec::new();
    for text in of_each_rank {
        let own: Vec<PartFile> = serde_json::from_str(text).map_err(|error| invalid!("no list of files: {error}"))?;
        files.extend(own);
    }
    Ok(files)
}
