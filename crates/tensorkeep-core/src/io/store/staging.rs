//! A hidden folder in which new files wait until all of them are whole.

use std::{fs, path::Path};

use tempfile::TempDir;

use super::{
    atomic::TEMPORARY_PREFIX,
    disk::{self, DiskFile, folder_of},
};
use crate::base::Result;

/// How a staging folder's name starts if it lies inside its target. One that lies beside its target starts otherwise,
/// so that a save to the folder above doesn't take it for its own.
const INSIDE_PREFIX: &str = ".tensorkeep-staged-";

/// It is removed when dropped, with whatever is still in it.
pub struct Staging(TempDir);

impl Staging {
    /// For a `target` that doesn't exist yet. The folders above it are made if need be.
    pub fn beside(target: &Path) -> Result<Self> {
        disk::create_folder(folder_of(target))?;
        Self::make(TEMPORARY_PREFIX, folder_of(target))
    }

    /// For a `target` whose lock the caller holds. Any other staging folder in it is a killed writer's, and is removed.
    pub fn inside(target: &Path) -> Result<Self> {
        for entry in target.read_dir()? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(|name| name.starts_with(INSIDE_PREFIX)) {
                let _harmless_if_it_stays = fs::remove_dir_all(entry.path());
            }
        }
        Self::make(INSIDE_PREFIX, target)
    }

    fn make(prefix: &str, parent: &Path) -> Result<Self> {
        let made = tempfile::Builder::new().prefix(prefix).tempdir_in(parent);
        Ok(Self(made.map_err(|error| disk::blame_folder(parent, &error))?))
    }

    /// Starts the file `name`, with the mode and the owner of `replaced` if that exists.
    pub fn create(&self, name: &str, replaced: &Path) -> Result<DiskFile> {
        let path = self.0.path().join(name);
        disk::create_folder(folder_of(&path))?;
        Ok(DiskFile::create(&path, replaced)?)
    }

    /// Moves the finished file `name` to `path`, in place of any file there.
    pub fn move_file(&self, name: &str, path: &Path) -> Result<()> {
        disk::create_folder(folder_of(path))?;
        Ok(disk::rename(&self.0.path().join(name), path)?)
    }

    /// Renames the whole folder to `target`. It returns `false`, and changes nothing, if another writer has made
    /// `target` meanwhile, or if folders can't be renamed, as on most bucket mounts.
    pub fn rename_to(&mut self, target: &Path) -> Result<bool> {
        disk::sync_tree(self.0.path())?;
        if disk::rename(self.0.path(), target).is_err() {
            return Ok(false);
        }
        self.0.disable_cleanup(true);
        disk::sync_folder(folder_of(target))?;
        Ok(true)
    }
}
