//! Several files that appear in a folder together, beside files that are not ours.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{
    atomic::{AtomicFile, TEMPORARY_PREFIX},
    disk::{change, folder_of, sync_folder},
};
use crate::base::{Result, invalid};

/// A temporary folder for new files. An index, written last, is what makes them the checkpoint.
pub(crate) struct Staging {
    temporary: TempDir,
    folder: PathBuf,
    /// Whether `folder` exists, and has the temporary one inside it and not beside it.
    inside: bool,
}

impl Staging {
    pub(crate) fn check(folder: &Path) -> Result<()> {
        if folder.exists() && !folder.is_dir() {
            return Err(invalid!("it exists, and is not a folder"));
        }
        Ok(())
    }

    pub(crate) fn create(folder: &Path) -> Result<Self> {
        let inside = folder.exists();
        let temporary = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempdir_in(if inside {
            folder
        } else {
            folder_of(folder)
        })?;
        Ok(Self { temporary, folder: folder.into(), inside })
    }

    pub(crate) fn file(&self, name: &str) -> Result<AtomicFile> {
        AtomicFile::create(&self.temporary.path().join(name), false)
    }

    /// Moves `files` into the folder. `index` gives the index for when their paths have a prefix.
    ///
    /// At every moment the folder's index names one whole checkpoint, the old or the new.
    pub(crate) fn commit(
        mut self,
        files: &[&str],
        index_name: &str,
        index: impl Fn(&str) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let (staged, index_path) = (self.temporary.path().to_owned(), self.folder.join(index_name));
        if !self.inside {
            AtomicFile::write(&staged.join(index_name), &index("")?)?;
            change(|| fs::rename(&staged, &self.folder))?;
            self.temporary.disable_cleanup(true);
            return Ok(sync_folder(folder_of(&self.folder))?);
        }
        // New files are about to take the names of old ones, so first switch to them where they are.
        if index_path.exists() {
            let prefix = format!("{}/", staged.file_name().unwrap_or_default().display());
            self.temporary.disable_cleanup(true);
            let switched = AtomicFile::write(&index_path, &index(&prefix)?);
            let is_in_use = || fs::read(&index_path).map_or(true, |now| index(&prefix).is_ok_and(|ours| now == ours));
            switched.inspect_err(|_| self.temporary.disable_cleanup(is_in_use()))?;
        }
        for name in files {
            let (file, link) = (staged.join(name), staged.join("link"));
            change(|| fs::hard_link(&file, &link))
                .or_else(|_| fs::copy(&file, &link).and_then(|_| fs::File::open(&link)?.sync_all()))?;
            change(|| fs::rename(&link, self.folder.join(name)))?;
        }
        sync_folder(&self.folder)?;
        AtomicFile::write(&index_path, &index("")?)?;
        self.temporary.disable_cleanup(false);
        Ok(())
    }
}
