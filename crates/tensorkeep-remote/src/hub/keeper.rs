//! Moving the files that a checkpoint has open from the Hub into the cache.
//!
//! They are opened remotely, so that a model that doesn't fit costs no download. Once one is in the cache, the tensors
//! that view it read from there.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tensorkeep_core::{
    base::{Error, Progress, Result, Watch, unsupported},
    io::{FileSource, Folder, Source, Window, stays_inside, unless_only_the_cache_failed},
};

use super::{
    cache::Cache,
    download::{ContentHash, download},
    place::HubPlace,
};
use crate::web::WebFolder;

/// A load that wants less than this share of the files' bytes fetches only those. A model is a third of a checkpoint
/// that has Adam's state too.
const LEAST_SHARE: u64 = 4;

/// The files of one revision on the Hub.
pub(super) struct Keeper {
    files: WebFolder,
    cache: Cache,
    revision: String,
    /// Unless the Hub gave no description. Each file's reply then names one.
    commit: Option<String>,
    opened: Mutex<BTreeMap<String, Arc<HubFile>>>,
    /// Set once the open files are kept. Those that are opened later are then kept too.
    is_keeping: AtomicBool,
}

struct HubFile {
    remote: Window,
    cached: OnceLock<Window>,
}

impl Keeper {
    pub(super) fn new(place: &HubPlace, files: WebFolder, commit: Option<String>) -> Self {
        let (cache, revision) = (Cache::of(place), place.revision.clone());
        Self { files, cache, revision, commit, opened: Mutex::default(), is_keeping: false.into() }
    }

    pub(super) fn open(&self, path: &str) -> Result<Option<Window>> {
        if let Some(file) = self.opened().get(path) {
            return Ok(Some(Window::shared(file.clone())));
        }
        let Some(remote) = self.files.open(path)? else { return Ok(None) };
        let file = Arc::new(HubFile { remote, cached: OnceLock::new() });
        self.opened().insert(path.into(), file.clone());
        if self.is_keeping.load(Relaxed) {
            self.keep(path, &file, &|_| Watch::current().check()).or_else(unless_only_the_cache_failed)?;
        }
        Ok(Some(Window::shared(file)))
    }

    /// Keeps every open file, if `wanted` bytes of them are enough to be worth it.
    pub(super) fn keep_opened(&self, wanted: u64) -> Result<()> {
        let mut files = self.opened().clone();
        files.retain(|_, file| file.cached.get().is_none());
        let total: u64 = files.values().map(|file| file.remote.len()).sum();
        if wanted < total / LEAST_SHARE {
            return Ok(());
        }
        let mut before = 0;
        for (path, file) in &files {
            self.keep(path, file, &|done| Watch::current().advance(Progress { done: before + done, total }))?;
            before += file.remote.len();
        }
        self.is_keeping.store(true, Relaxed);
        Ok(())
    }

    fn keep(&self, path: &str, file: &HubFile, report: &dyn Fn(u64) -> Result<()>) -> Result<()> {
        let cached =
            self.add_to_cache(path, &file.remote, report).map_err(|error| error.in_file(file.remote.name()))?;
        file.cached.get_or_init(|| cached);
        Ok(())
    }

    fn add_to_cache(&self, path: &str, remote: &Window, report: &dyn Fn(u64) -> Result<()>) -> Result<Window> {
        let declared = self.files.declared(path)?;
        let hash = declared.etag.as_deref().and_then(ContentHash::from_etag);
        let commit = self.commit.as_ref().or(declared.commit.as_ref());
        let commit = commit.filter(|commit| stays_inside(&format!("{commit}/{path}")) && !commit.contains('/'));
        let (Some(hash), Some(commit)) = (hash, commit) else {
            return Err(unsupported!("it can't be cached, since the server doesn't give its hash and commit"));
        };

        let entry = self.cache.add(commit, path, &hash, |blob| download(remote, &hash, blob, report))?;
        let cached = Window::new(FileSource::open(&entry)?);
        if cached.len() != remote.len() {
            return Err(Error::custom(format!("its copy in the cache has the wrong size; remove {}", entry.display())));
        }
        self.cache.set_ref(&self.revision, commit)?;
        Ok(cached)
    }

    fn opened(&self) -> MutexGuard<'_, BTreeMap<String, Arc<HubFile>>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HubFile {
    fn window(&self) -> &Window {
        self.cached.get().unwrap_or(&self.remote)
    }
}

impl Source for HubFile {
    fn size(&self) -> u64 {
        self.remote.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.window().read_at(offset, buffer)
    }

    fn name(&self) -> Option<&str> {
        self.remote.name()
    }

    fn will_read(&self, offset: u64, len: u64) -> bool {
        self.window().will_read(offset, len)
    }

    fn on_disk(&self, offset: u64) -> Result<Option<(Arc<std::fs::File>, u64)>> {
        self.window().on_disk(offset)
    }
}
