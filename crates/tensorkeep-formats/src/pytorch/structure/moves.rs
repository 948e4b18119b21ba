//! What follows when tensors are renamed: the containers that they all leave, and a state dict's other keys.

use hashbrown::HashMap;
use tensorkeep_core::base::{Result, invalid};

use super::outline::{BranchId, Outline, Place};

const EXTRA_STATE: &str = "_extra_state";

/// For each prefix of the old names, up to a dot, what it became. None if the names under it went different ways.
#[derive(Default)]
pub(super) struct Moves(HashMap<String, Option<String>>);

impl Moves {
    pub(super) fn note(&mut self, old: &str, new: &str) {
        for end in prefix_ends(old) {
            let moved = new.strip_suffix(&old[end..]).filter(|prefix| prefix.is_empty() || prefix.ends_with('.'));
            let known = self.0.entry_ref(&old[..end]).or_insert_with(|| moved.map(String::from));
            if known.as_deref() != moved {
                *known = None;
            }
        }
    }

    /// Where `path` goes if it follows the tensors of the nearest module around it that has any.
    fn follow(&self, path: &str) -> Option<String> {
        let (end, moved) = prefix_ends(path).find_map(|end| Some((end, self.0.get(&path[..end])?)))?;
        Some(format!("{}{}", moved.as_ref()?, &path[end..]))
    }
}

/// The length of each prefix, from the longest to the empty one.
fn prefix_ends(path: &str) -> impl Iterator<Item = usize> {
    path.rmatch_indices('.').map(|(dot, _)| dot + 1).chain([0])
}

impl Outline<'_> {
    /// Makes the container at `path` the root. If `path` ends inside a dict's keys, they lose that part of it.
    pub(super) fn enter(&mut self, path: &str) -> Result<()> {
        let prefix = format!("{path}.");
        if let Some(place) = self.find(path)?
            && let Some(branch) = self.open(place)?
        {
            self.make_root(branch);
            return Ok(());
        }
        let (branch, rest) = self.innermost(&prefix)?.ok_or_else(|| invalid!("there is no dict at `{path}`"))?;
        self.make_root(branch);
        self.keep_under(branch, |name| name.strip_prefix(rest).map(String::from))?;
        if let Some(versions) = self.open_versions(branch)? {
            self.keep_under(versions, |module| Some(module_key(module_prefix(module).strip_prefix(rest)?)))?;
        }
        Ok(())
    }

    fn keep_under(&mut self, branch: BranchId, new_name: impl Fn(&str) -> Option<String>) -> Result<()> {
        let mut renames = Vec::new();
        for place in self.places(branch) {
            match new_name(&self.entry(place).name) {
                Some(name) => renames.push((place, name)),
                None => self.remove(place)?,
            }
        }
        self.rename(renames)
    }

    pub(super) fn follow(&mut self, moves: &Moves) -> Result<()> {
        let in_use = (0..self.branches.len()).filter(|&branch| self.is_under_root(branch));
        let old_prefixes: Vec<_> = in_use.map(|branch| (branch, self.prefix(branch))).collect();
        for (branch, old_prefix) in old_prefixes {
            if let Some(Some(new_prefix)) = moves.0.get(&old_prefix) {
                self.move_container(branch, new_prefix)?;
            }
            let prefix = self.prefix(branch);
            let follow = |key: &str| Some(moves.follow(&format!("{old_prefix}{key}"))?.strip_prefix(&prefix)?.into());
            self.rename_where(branch, |key| if key.ends_with(EXTRA_STATE) { follow(key) } else { None })?;
            if let Some(versions) = self.open_versions(branch)? {
                self.rename_where(versions, |module| Some(module_key(&follow(&module_prefix(module))?)))?;
            }
        }
        Ok(())
    }

    fn is_under_root(&self, mut branch: BranchId) -> bool {
        while let Some(parent) = self.branches[branch].parent {
            if self.child(parent.branch, &self.entry(parent).name) != Some(parent) {
                return false;
            }
            branch = parent.branch;
        }
        branch == self.root
    }

    /// Renames a container whose tensors all leave for one free key of its parent.
    fn move_container(&mut self, branch: BranchId, new_prefix: &str) -> Result<()> {
        let Some(place) = self.branches[branch].parent.filter(|&place| self.has_key(place)) else { return Ok(()) };
        let Some(new_path) = new_prefix.strip_suffix('.') else { return Ok(()) };
        if new_prefix.starts_with(&self.prefix(branch)) || self.find(new_path)?.is_some() {
            return Ok(());
        }
        match self.innermost(new_path)? {
            Some((parent, key)) if parent == place.branch => self.rename(vec![(place, key.into())]),
            _ => Ok(()),
        }
    }

    fn rename_where(&mut self, branch: BranchId, new_name: impl Fn(&str) -> Option<String>) -> Result<()> {
        let renamed = |place: Place| {
            let old = &self.entry(place).name;
            Some((place, new_name(old).filter(|new| new != old)?))
        };
        let renames = self.places(branch).into_iter().filter_map(renamed).collect();
        self.rename(renames)
    }
}

/// `_metadata` has each module under its path, which is empty for the whole model.
fn module_prefix(key: &str) -> String {
    if key.is_empty() { String::new() } else { format!("{key}.") }
}

fn module_key(prefix: &str) -> String {
    prefix.strip_suffix('.').unwrap_or(prefix).into()
}
