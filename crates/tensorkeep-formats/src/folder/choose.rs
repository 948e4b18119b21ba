//! Finding the checkpoint in a folder.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{ErrorKind, Result},
    io::Folder,
};

use super::{
    elsewhere,
    search::{Candidate, Listing, Search, Turn},
    usual,
};
use crate::{Contents, ENTRIES, Opening, ReadAny, detect::read_in, unread};

pub(crate) fn read(folder: &dyn Folder, opening: &Opening, read_any: ReadAny<'_>) -> Result<Contents> {
    let listing = Listing::new(folder, opening, read_any)?;
    let mut candidates = find(&listing)?.candidates;
    // Reading the configuration may cost a request, so it is asked only where it has a choice.
    if (candidates.len() != 1 || !folder.subfolders()?.is_empty())
        && let Some(name) = usual::named_in_config(&listing)
    {
        return match candidates.iter().position(|candidate| candidate.name == name) {
            Some(place) => candidates.swap_remove(place).open(),
            None => Candidate::new(&name, || listing.open(&name)).open(),
        };
    }
    if candidates.is_empty()
        && let Some(refusal) = elsewhere::refusal(&listing)
    {
        return Err(refusal);
    }
    open_only(candidates, folder)
}

/// Opens the checkpoint in a subfolder that a file has named. That can't point further on, so no chain is endless.
#[cfg(feature = "pytorch")]
pub(super) fn read_subfolder(parent: &Listing<'_>, name: &str) -> Result<Contents> {
    if !parent.folder.subfolders()?.iter().any(|subfolder| subfolder == name) {
        return Err(ErrorKind::MissingFile { name: name.into() }.into());
    }
    let folder = parent.folder.child(name)?;
    let listing = Listing::new(&*folder, parent.opening, parent.read_any)?;
    open_only(directly_inside(&listing)?, &*folder)
}

#[cfg(feature = "pytorch")]
fn directly_inside<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let first = first_found(listing, Turn::First)?;
    if first.is_empty() { side_by_side(listing) } else { Ok(first) }
}

fn open_only(mut candidates: Vec<Candidate<'_>>, folder: &dyn Folder) -> Result<Contents> {
    if candidates.len() > 1 {
        if let Some(contents) = usual::open_preferred(&mut candidates)? {
            return Ok(contents);
        }
        let names = candidates.into_iter().map(|candidate| candidate.name).collect();
        return Err(ErrorKind::SeveralCheckpoints { names }.into());
    }
    match candidates.pop() {
        Some(only) => only.open(),
        None => {
            unread::check_folder(folder)?;
            Err(ErrorKind::NotACheckpoint { looks_like: Some("a folder without weights") }.into())
        }
    }
}

/// The checkpoints that a folder seems to hold.
pub(crate) struct Found<'a> {
    pub(crate) candidates: Vec<Candidate<'a>>,
    /// Whether they account for all that is in it, subfolders included.
    #[cfg_attr(not(feature = "archives"), allow(dead_code))]
    pub(crate) is_whole_folder: bool,
}

pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Found<'a>> {
    let first = first_found(listing, Turn::First)?;
    if !first.is_empty() {
        return Ok(Found { candidates: first, is_whole_folder: true });
    }
    let usual = side_by_side(listing)?;
    if !usual.is_empty() {
        return Ok(Found { candidates: usual, is_whole_folder: false });
    }
    let last = first_found(listing, Turn::Last)?;
    if !last.is_empty() {
        return Ok(Found { candidates: last, is_whole_folder: true });
    }
    // An ONNX model can keep its data in other files of the folder.
    let open = |name| read_in(listing.folder, &listing.folder.require(name)?, listing.opening);
    let exports = listing.exports().map(|name| Candidate::new(name, move || open(name)));
    Ok(Found { candidates: exports.collect(), is_whole_folder: false })
}

fn searches(turn: Turn) -> impl DoubleEndedIterator<Item = &'static Search> {
    ENTRIES.iter().flat_map(|entry| entry.folder).filter(move |search| search.turn == turn)
}

/// As with a file, the format that is later in the table comes first.
fn first_found<'a>(listing: &'a Listing<'a>, turn: Turn) -> Result<Vec<Candidate<'a>>> {
    for search in searches(turn).rev() {
        let found = (search.find)(listing)?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}

/// What the usual searches find, and then each file of weights that belongs to none of that.
fn side_by_side<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let mut candidates = Vec::new();
    for search in searches(Turn::Usual) {
        candidates.extend((search.find)(listing)?);
    }
    let members: HashSet<&str> = candidates.iter().flat_map(|found| &found.members).map(String::as_str).collect();
    let loose: Vec<_> = listing.whole_weights().filter(|name| !members.contains(name)).collect();
    drop(members);
    candidates.extend(loose.into_iter().map(|name| Candidate::new(name, move || listing.open(name))));
    Ok(candidates)
}
