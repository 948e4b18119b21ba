//! A PyTorch zip that was unpacked to a folder, as some browsers and dataset sites do unasked.

use indexmap::IndexMap;
use tensorkeep_core::{
    base::{Result, allocation},
    io::{Folder, Window},
};

use super::{
    archive::{CARRIED_MEMBER, read_records},
    records::Records,
};
use crate::{
    Contents, Opening,
    folder::{Candidate, Listing},
};

pub(crate) const MAIN_PICKLE: &str = "data.pkl";
/// All that is read of the folder. Whatever else a user has put there is no part of the checkpoint.
const FILES: [&str; 4] = [MAIN_PICKLE, "constants.pkl", "byteorder", CARRIED_MEMBER];
const SUBFOLDERS: [&str; 3] = ["data", "constants", "code"];
/// The memory that an open file takes, beside its path.
const FILE_COST: u64 = 384;

/// `data.pkl` is a common name, but PyTorch always writes a version beside it.
pub(crate) fn is_unpacked(folder: &dyn Folder) -> bool {
    let has = |path| folder.open(path).is_ok_and(|file| file.is_some());
    has(MAIN_PICKLE) && (has("version") || has(".data/version"))
}

/// The folder itself.
pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    if !listing.has(MAIN_PICKLE) || !is_unpacked(listing.folder) {
        return Ok(Vec::new());
    }
    let candidate = Candidate::new(MAIN_PICKLE, || read(listing.folder, listing.opening));
    Ok(vec![candidate.with_members(FILES)])
}

/// Its only subfolder, since the archive has a root folder of its own.
pub(crate) fn find_below<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let mut subfolders = listing.folder.subfolders()?;
    subfolders.retain(|name| name != "__MACOSX");
    let [name] = &subfolders[..] else { return Ok(Vec::new()) };
    let root = listing.folder.child(name)?;
    if !is_unpacked(&*root) {
        return Ok(Vec::new());
    }
    Ok(vec![Candidate::new(name, move || read(&*root, listing.opening))])
}

pub(crate) fn read(folder: &dyn Folder, opening: &Opening) -> Result<Contents> {
    let mut files = Files { by_path: IndexMap::default(), opening };
    for name in FILES {
        files.add(folder, name.into())?;
    }
    for name in folder.subfolders()?.into_iter().filter(|name| SUBFOLDERS.contains(&name.as_str())) {
        files.add_all(folder, name, 1)?;
    }
    read_records(&files, "", opening)
}

struct Files<'a> {
    by_path: IndexMap<String, Window, hashbrown::DefaultHashBuilder>,
    opening: &'a Opening,
}

impl Files<'_> {
    fn add(&mut self, root: &dyn Folder, path: String) -> Result<()> {
        self.opening.index.spend(allocation(path.len() as u64) + FILE_COST)?;
        if let Some(file) = root.open(&path)? {
            self.by_path.insert(path, file);
        }
        Ok(())
    }

    fn add_all(&mut self, root: &dyn Folder, path: String, depth: usize) -> Result<()> {
        // A link can make a folder hold itself.
        self.opening.limits.check_nesting(depth)?;
        self.opening.index.spend(FILE_COST)?;
        let folder = root.child(&path)?;
        for name in folder.list()? {
            self.add(root, format!("{path}/{name}"))?;
        }
        for name in folder.subfolders()? {
            self.add_all(root, format!("{path}/{name}"), depth + 1)?;
        }
        Ok(())
    }
}

impl Records for Files<'_> {
    fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.by_path.keys().map(String::as_str)
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.by_path.get_index_of(name)
    }

    fn name(&self, number: usize) -> Option<&str> {
        self.by_path.get_index(number).map(|(path, _)| path.as_str())
    }

    fn open(&self, number: usize) -> Result<(Window, Option<u32>)> {
        Ok((self.by_path[number].clone(), None))
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.by_path.get(name).map(|file| self.opening.read_index(file)).transpose()
    }

    fn total_len(&self) -> u64 {
        self.by_path.values().map(Window::len).fold(0, u64::saturating_add)
    }
}
