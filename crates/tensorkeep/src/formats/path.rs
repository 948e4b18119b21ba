//! From a path or URL to the checkpoint that is there, with the files beside it.

use std::{path::Path, sync::Arc};

use super::{Opening, detect, folder, warn_of_piece};
use crate::{
    base::{ErrorKind, Result},
    checkpoint::{Checkpoint, SideFiles, Warning},
    io::{
        Folder, UnconfirmedCommit, Window,
        location::{self, Found},
    },
};

pub(crate) fn open(path: &Path, opening: &Opening) -> Result<Checkpoint> {
    let name = location::display_name(path);
    match location::find(path).map_err(|error| error.in_file(Some(&name)))? {
        Found::File(file, folder) => open_file(&file, folder, opening),
        Found::Folder(folder) => open_folder(folder, Some(&name), opening),
    }
}

pub(crate) fn open_file(file: &Window, folder: Box<dyn Folder>, opening: &Opening) -> Result<Checkpoint> {
    Ok(finish_in(detect::read_in(&*folder, file, opening)?, folder))
}

pub(crate) fn open_folder(folder: Box<dyn Folder>, name: Option<&str>, opening: &Opening) -> Result<Checkpoint> {
    let read = folder::read(&*folder, opening, &|file| detect::read(file, opening));
    Ok(finish_in(Checkpoint::opened_from(name, read)?, folder))
}

/// Like [`open_folder`], but of several checkpoints it takes the one that `from_pretrained` would.
pub(crate) fn open_preferred(folder: Box<dyn Folder>, name: &str, opening: &Opening) -> Result<Checkpoint> {
    let mut read = folder::read(&*folder, opening, &|file| detect::read(file, opening));
    if let Err(error) = &read
        && let ErrorKind::SeveralCheckpoints { names, .. } = error.kind()
        && let Some(preferred) = folder::UsualName::preferred(names)
    {
        read = detect::read_in(&*folder, &folder.require(preferred)?, opening);
    }
    Ok(finish_in(Checkpoint::opened_from(Some(name), read)?, folder))
}

/// Gives what was opened the other files of its folder, and warns if it is only a piece.
fn finish_in(mut checkpoint: Checkpoint, folder: Box<dyn Folder>) -> Checkpoint {
    if let Some(UnconfirmedCommit { commit, reason }) = folder.unconfirmed_commit() {
        checkpoint.warn(Warning::CachedCommit { commit, reason });
    }
    checkpoint.origin.side_files.get_or_insert_with(|| Arc::new(SideFiles::new(folder)));
    warn_of_piece(&mut checkpoint);
    checkpoint
}
