//! Opening a file with its neighbours, or the checkpoint in a folder.

use tensorkeep_core::{
    base::{Result, Warning},
    io::{Folder, UnconfirmedCommit, Window},
};

use crate::{Contents, Opening, detect, folder, warn_of_piece};

pub fn open_file(file: &Window, folder: Box<dyn Folder>, opening: &Opening) -> Result<Contents> {
    Ok(finish_in(detect::read_in(&*folder, file, opening)?, folder))
}

pub fn open_folder(folder: Box<dyn Folder>, name: Option<&str>, opening: &Opening) -> Result<Contents> {
    let read = folder::read(&*folder, opening, &|file| detect::read(file, opening));
    Ok(finish_in(Contents::opened_from(name, read)?, folder))
}

/// Gives what was opened its folder, and warns if it is only a piece.
fn finish_in(mut contents: Contents, folder: Box<dyn Folder>) -> Contents {
    if let Some(UnconfirmedCommit { commit, reason }) = folder.unconfirmed_commit() {
        contents.warn(Warning::CachedCommit { commit, reason });
    }
    contents.origin.folder.get_or_insert_with(|| folder.into());
    warn_of_piece(&mut contents);
    contents
}
