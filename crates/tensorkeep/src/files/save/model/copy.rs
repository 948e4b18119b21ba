//! Copying side files into a folder.

use super::{ADAPTER_CONFIG, CONFIG, config, select::Selection};
use crate::{
    base::Result,
    checkpoint::{Checkpoint, SideFiles, Warning},
    formats::{Saved, folder::Family},
    io::{Folder, Store, Window},
};

const PIECE: u64 = 4 << 20;

/// The side files that a save is to write.
#[derive(Default)]
pub(in crate::files::save) struct Copies {
    /// Each path, and what is to be there.
    files: Vec<(String, Window)>,
    /// Like `files`, but the folder has them already.
    present: Vec<(String, Window)>,
    left_behind: Vec<String>,
    /// The paths at which the folder has other files, which stay.
    kept: Vec<String>,
    has_config: bool,
}

impl Copies {
    /// Those of the model that `weights` came from.
    pub(in crate::files::save) fn beside(weights: &Checkpoint, family: Family) -> Result<Self> {
        let Some(source) = weights.side_files() else { return Ok(Self::default()) };
        let mut copies = Self::open(source, Selection::beside(weights, source, family)?)?;
        if let Some((_, file)) = copies.files.iter_mut().find(|(path, _)| path == CONFIG) {
            *file = config::updated(file.clone(), weights)?;
        }
        Ok(copies)
    }

    pub(super) fn open(source: &SideFiles, selection: Selection) -> Result<Self> {
        let mut copies = Self { left_behind: selection.left_behind, ..Self::default() };
        for path in selection.carried {
            copies.has_config |= path == CONFIG || path == ADAPTER_CONFIG;
            match source.open(&path)? {
                Some(file) => copies.files.push((path, file)),
                // A link that leads nowhere.
                None => copies.left_behind.push(path),
            }
        }
        Ok(copies)
    }

    /// Passes over the files that `target` has already and, unless `overwrite`, those that it has otherwise.
    pub(in crate::files::save) fn skip_present(&mut self, target: &dyn Folder, overwrite: bool) -> Result<()> {
        for (path, file) in std::mem::take(&mut self.files) {
            match target.open(&path)? {
                Some(present) if are_equal(&present, &file)? => self.present.push((path, file)),
                Some(_) if !overwrite => self.kept.push(path),
                _ => self.files.push((path, file)),
            }
        }
        self.has_config = self.has_config || target.open(CONFIG)?.is_some();
        Ok(())
    }

    /// Whether the folder will have a configuration.
    pub(in crate::files::save) fn has_config(&self) -> bool {
        self.has_config
    }

    pub(in crate::files::save) fn write(&self, target: &dyn Store) -> Result<()> {
        // Until this save had the lock, another could still replace them.
        let folder = target.reader()?;
        for (path, content) in &self.present {
            match folder.open(path)? {
                Some(now) if are_equal(&now, content)? => {}
                _ => put(target, path, content)?,
            }
        }
        self.files.iter().try_for_each(|(path, content)| put(target, path, content))
    }

    pub(in crate::files::save) fn report(self, saved: &mut Saved) {
        saved.bytes += self.files.iter().map(|(_, file)| file.len()).sum::<u64>();
        saved.side_files.extend(self.files.into_iter().map(|(path, _)| path));
        saved.left_behind.extend(self.left_behind);
        saved.warnings.extend(self.kept.into_iter().map(|path| Warning::SideFileKept { path }));
    }
}

fn put(target: &dyn Store, path: &str, content: &Window) -> Result<()> {
    let mut file = target.create(path)?;
    content.will_read(0, content.len());
    for piece in pieces(content) {
        file.append(&piece?)?;
    }
    file.commit()
}

fn pieces(file: &Window) -> impl Iterator<Item = Result<Vec<u8>>> {
    let starts = (0..file.len()).step_by(PIECE as usize);
    starts.map(|start| file.slice(start, PIECE.min(file.len() - start))?.to_vec())
}

fn are_equal(one: &Window, other: &Window) -> Result<bool> {
    if one.len() != other.len() {
        return Ok(false);
    }
    for (ours, theirs) in pieces(one).zip(pieces(other)) {
        if ours? != theirs? {
            return Ok(false);
        }
    }
    Ok(true)
}
