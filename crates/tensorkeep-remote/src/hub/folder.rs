//! A folder of one revision, whose files come from the cache where it has them.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use tensorkeep_core::{
    base::{Error, ErrorKind, Result},
    io::{Folder, LocalFolder, UnconfirmedCommit, Window, location::Found},
};

use super::{cache::Snapshot, keeper::Keeper};
use crate::web::{self, USUAL_NAMES};

/// Where the files of one revision are.
pub(super) enum Revision {
    Online {
        files: Keeper,
        /// Every file's path, or none if the Hub didn't say.
        paths: BTreeSet<String>,
        snapshot: Option<Snapshot>,
    },
    Cached {
        snapshot: Snapshot,
        /// Where to ask for a file that is needed and not cached, unless the user has said to stay offline.
        last_resort: Option<Keeper>,
        doubt: Option<UnconfirmedCommit>,
    },
}

impl Revision {
    pub(super) fn online(files: Keeper, paths: Vec<String>, snapshot: Option<Snapshot>) -> Self {
        Self::Online { files, paths: paths.into_iter().collect(), snapshot }
    }

    pub(super) fn offline(snapshot: Snapshot) -> Self {
        Self::Cached { snapshot, last_resort: None, doubt: None }
    }
}

pub(super) struct HubFolder {
    revision: Arc<Revision>,
    /// The way from the root to this folder. Unless it is empty, it ends with `/`.
    prefix: String,
    /// This folder in the cache.
    cached: Option<LocalFolder>,
}

impl HubFolder {
    pub(super) fn root(revision: Revision) -> Self {
        Self::new(revision.into(), String::new())
    }

    fn new(revision: Arc<Revision>, prefix: String) -> Self {
        let snapshot = match &*revision {
            Revision::Online { snapshot, .. } => snapshot.as_ref(),
            Revision::Cached { snapshot, .. } => Some(snapshot),
        };
        let folder = snapshot.map(|snapshot| snapshot.folder.join(&prefix)).filter(|folder: &PathBuf| folder.is_dir());
        let cached = folder.and_then(|folder| LocalFolder::new(&folder).ok());
        Self { revision, prefix, cached }
    }

    fn below(&self, path: &str) -> Self {
        let prefix = if path.is_empty() { self.prefix.clone() } else { format!("{}{path}/", self.prefix) };
        Self::new(self.revision.clone(), prefix)
    }

    /// The file or the folder at a path that the user gave.
    pub(super) fn find(&self, path: &str) -> Result<Found> {
        let folder = self.below(path);
        let is_known_folder = folder.cached.is_some() || folder.listed().is_some_and(|paths| !paths.is_empty());
        if !path.is_empty() && !is_known_folder {
            let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
            let parent = self.below(parent);
            if let Some(file) = parent.fetch(name)? {
                return Ok(Found::File(file, Box::new(parent)));
            }
        }
        if folder.list()?.is_empty() && folder.subfolders()?.is_empty() {
            return Err(self.not_cached(path).unwrap_or(ErrorKind::NotFound.into()));
        }
        Ok(Found::Folder(Box::new(folder)))
    }

    /// The paths from this folder to the files in and below it, if the Hub listed them.
    fn listed(&self) -> Option<Vec<&str>> {
        let Revision::Online { paths, .. } = &*self.revision else { return None };
        let inside = paths.range(self.prefix.clone()..).map_while(|path| path.strip_prefix(&self.prefix));
        (!paths.is_empty()).then(|| inside.collect())
    }

    fn open_cached(&self, path: &str) -> Result<Option<Window>> {
        self.cached.as_ref().map_or(Ok(None), |cached| cached.open(path))
    }

    /// Opens a file, whether it is listed or not.
    fn fetch(&self, path: &str) -> Result<Option<Window>> {
        if let Some(file) = self.open_cached(path)? {
            return Ok(Some(file));
        }
        match &*self.revision {
            Revision::Online { files, .. } | Revision::Cached { last_resort: Some(files), .. } => {
                files.open(&format!("{}{path}", self.prefix))
            }
            Revision::Cached { last_resort: None, .. } => Ok(None),
        }
    }

    /// The error for an absent file, if only the cache was searched.
    fn not_cached(&self, path: &str) -> Option<Error> {
        let Revision::Cached { last_resort: None, .. } = &*self.revision else { return None };
        let prefix = &self.prefix;
        Some(Error::custom(format!("`{prefix}{path}` is not in the Hub's cache, and `HF_HUB_OFFLINE` is set")))
    }
}

impl Folder for HubFolder {
    fn list(&self) -> Result<Vec<String>> {
        if let Some(paths) = self.listed() {
            return Ok(paths.into_iter().filter(|path| !path.contains('/')).map(String::from).collect());
        }
        match &*self.revision {
            Revision::Online { .. } => web::probe(self),
            Revision::Cached { .. } => self.cached.as_ref().map_or(Ok(Vec::new()), Folder::list),
        }
    }

    /// A repository often has one model in several formats, of which its loaders take the first that they know.
    fn candidates(&self) -> Result<Vec<String>> {
        let names = self.list()?;
        match USUAL_NAMES.into_iter().find(|&usual| names.iter().any(|name| name == usual)) {
            Some(usual) => Ok(vec![usual.into()]),
            None => Ok(names),
        }
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        let Some(paths) = self.listed() else { return self.cached.as_ref().map_or(Ok(Vec::new()), Folder::subfolders) };
        let names: BTreeSet<_> = paths.iter().filter_map(|path| path.split_once('/')).map(|(name, _)| name).collect();
        Ok(names.into_iter().map(String::from).collect())
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(self.below(name)))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        match &*self.revision {
            Revision::Online { paths, .. } if paths.is_empty() || paths.contains(&format!("{}{path}", self.prefix)) => {
                self.fetch(path)
            }
            _ => self.open_cached(path),
        }
    }

    fn open_required(&self, path: &str) -> Result<Option<Window>> {
        match self.fetch(path)? {
            None => self.not_cached(path).map_or(Ok(None), Err),
            file => Ok(file),
        }
    }

    fn keep_opened(&self, wanted: u64) -> Result<()> {
        match &*self.revision {
            Revision::Online { files, .. } | Revision::Cached { last_resort: Some(files), .. } => {
                files.keep_opened(wanted)
            }
            Revision::Cached { last_resort: None, .. } => Ok(()),
        }
    }

    fn unconfirmed_commit(&self) -> Option<UnconfirmedCommit> {
        let Revision::Cached { doubt, .. } = &*self.revision else { return None };
        doubt.clone()
    }
}
