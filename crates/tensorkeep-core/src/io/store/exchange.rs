//! Exchanging several files of a folder for new ones, in a way that can be undone.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::{
    disk::{self, folder_of},
    staging::Staging,
};
use crate::{base::Result, io::location::SET_ASIDE_PREFIX};

/// Unless it is finished, dropping it takes the new files out and puts the old ones back.
pub struct Exchange {
    folder: PathBuf,
    aside: PathBuf,
    /// Paths in the folder, in the order in which they were moved.
    removed: Vec<String>,
    added: Vec<String>,
}

impl Exchange {
    /// The caller must hold the folder's lock.
    pub fn begin(folder: &Path) -> Result<Self> {
        let made = tempfile::Builder::new().prefix(SET_ASIDE_PREFIX).tempdir_in(folder);
        let aside = made.map_err(|error| disk::blame_folder(folder, &error))?.keep();
        Ok(Self { folder: folder.into(), aside, removed: Vec::new(), added: Vec::new() })
    }

    /// Sets the old files at `paths` aside, in order, so that it lasts.
    pub fn remove(&mut self, paths: &[String]) -> Result<()> {
        for path in paths {
            let aside = self.aside.join(path);
            disk::create_folder(folder_of(&aside))?;
            disk::rename(&self.folder.join(path), &aside)?;
            self.removed.push(path.clone());
        }
        self.sync(paths)
    }

    /// Moves the staged files at `paths` in, in order, so that it lasts.
    pub fn add(&mut self, staging: &Staging, paths: &[String]) -> Result<()> {
        for path in paths {
            staging.move_file(path, &self.folder.join(path))?;
            self.added.push(path.clone());
        }
        self.sync(paths)
    }

    /// Deletes the old files, and any that a killed save set aside.
    pub fn finish(mut self) {
        self.removed.clear();
        self.added.clear();
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(|name| name.starts_with(SET_ASIDE_PREFIX)) {
                let _harmless_if_it_stays = fs::remove_dir_all(entry.path());
            }
        }
    }

    fn sync(&self, paths: &[String]) -> Result<()> {
        let folders: BTreeSet<PathBuf> = paths.iter().map(|path| folder_of(&self.folder.join(path)).into()).collect();
        Ok(folders.iter().try_for_each(|folder| disk::sync_folder(folder))?)
    }

    /// Every step is taken back in reverse, so stopping at any of them leaves a state that was safe on the way there.
    fn undo(&self) -> std::io::Result<()> {
        for path in self.added.iter().rev() {
            fs::remove_file(self.folder.join(path))?;
        }
        for path in self.removed.iter().rev() {
            fs::rename(self.aside.join(path), self.folder.join(path))?;
        }
        fs::remove_dir_all(&self.aside)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let _the_old_files_stay_aside = self.undo();
    }
}
