//! The cache of the Hub's Python client: `blobs` by hash, `snapshots` of links to them by commit, and `refs`.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use tensorkeep_core::{
    base::{Result, Watch},
    io::{AtomicFile, Sink, stays_inside},
};

use super::{download::ContentHash, place::HubPlace, settings};

const WEIGHTS_EXTENSIONS: [&str; 6] = ["safetensors", "bin", "gguf", "pt", "pth", "ckpt"];

/// What the cache has of one repository.
pub(super) struct Cache {
    root: PathBuf,
    /// That of the repository's folder.
    name: String,
}

/// The cached files of one commit.
pub(super) struct Snapshot {
    pub(super) commit: String,
    pub(super) folder: PathBuf,
}

impl Cache {
    pub(super) fn of(place: &HubPlace) -> Self {
        Self { root: settings::cache(), name: format!("{}--{}--{}", place.kind, place.owner, place.repo) }
    }

    fn folder(&self) -> PathBuf {
        self.root.join(&self.name)
    }

    /// That of a commit, or of the one that a branch or tag was at when it was last fetched.
    pub(super) fn last_seen(&self, revision: &str) -> Option<Snapshot> {
        match fs::read_to_string(self.folder().join("refs").join(revision)) {
            Ok(commit) => self.snapshot(commit.trim()),
            Err(_) => self.snapshot(revision),
        }
    }

    pub(super) fn snapshot(&self, commit: &str) -> Option<Snapshot> {
        let folder = self.folder().join("snapshots").join(commit);
        (stays_inside(commit) && folder.is_dir()).then(|| Snapshot { commit: commit.into(), folder })
    }
}

/// Writing, as the Python client does, so that each finds what the other has fetched.
impl Cache {
    /// Puts a file into a commit's snapshot, and returns its path. `download` makes its blob if there is none yet.
    pub(super) fn add(
        &self,
        commit: &str,
        path: &str,
        hash: &ContentHash,
        download: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let blob = self.folder().join("blobs").join(hash.as_str());
        let entry = self.folder().join("snapshots").join(commit).join(path);
        let _lock = self.lock(hash)?;
        if entry.is_file() {
            return Ok(entry);
        }
        let is_new = !blob.is_file();
        if is_new {
            create_parent(&blob)?;
            download(&blob)?;
        }
        create_parent(&entry)?;
        let way_up = "../".repeat(1 + path.split('/').count());
        if link(&Path::new(&way_up).join("blobs").join(hash.as_str()), &entry).is_err() {
            // Without links the snapshot holds the file itself. An older blob may be another snapshot's too.
            if is_new {
                fs::rename(&blob, &entry)?;
            } else {
                let copy = blob.with_extension("incomplete");
                fs::copy(&blob, &copy)?;
                fs::rename(&copy, &entry)?;
            }
        }
        Ok(entry)
    }

    /// Notes which commit a branch or tag is at.
    pub(super) fn set_ref(&self, revision: &str, commit: &str) -> Result<()> {
        let path = self.folder().join("refs").join(revision);
        if revision == commit || fs::read_to_string(&path).is_ok_and(|noted| noted == commit) {
            return Ok(());
        }
        create_parent(&path)?;
        let mut file = AtomicFile::create(&path, true)?;
        file.append(commit.as_bytes())?;
        file.commit()
    }

    /// Waits for any other process that is downloading this content. It only saves work, so a file system without
    /// locks goes on without one.
    fn lock(&self, hash: &ContentHash) -> Result<File> {
        let path = self.root.join(".locks").join(&self.name).join(format!("{}.lock", hash.as_str()));
        create_parent(&path)?;
        let file = File::options().create(true).append(true).open(path)?;
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            Watch::current().check()?;
            thread::sleep(Duration::from_millis(50));
        }
        Ok(file)
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn link(target: &Path, entry: &Path) -> io::Result<()> {
    if !settings::allows_symlinks() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, entry);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(target.components().collect::<PathBuf>(), entry);
    #[cfg(not(any(unix, windows)))]
    Err(io::ErrorKind::Unsupported.into())
}

impl Snapshot {
    /// Whether it has the file at `path`, or weights in the folder there. Often only a configuration was fetched.
    pub(super) fn can_serve(&self, path: &str) -> bool {
        let path = self.folder.join(path);
        let Ok(entries) = path.read_dir() else { return path.is_file() };
        entries.flatten().map(|entry| entry.path()).any(|file| {
            let is_weights = file.extension().is_some_and(|found| WEIGHTS_EXTENSIONS.iter().any(|&one| one == found));
            is_weights && !file.ends_with("training_args.bin") && file.is_file()
        })
    }
}
