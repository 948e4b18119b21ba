//! The cache of the Hub's Python client, which is read and never written.

use std::{fs, path::PathBuf};

use super::{place::HubPlace, settings};
use crate::io::stays_inside;

const WEIGHTS_EXTENSIONS: [&str; 6] = ["safetensors", "bin", "gguf", "pt", "pth", "ckpt"];

/// What the cache has of one repository.
pub(super) struct Cache(PathBuf);

/// The cached files of one commit.
pub(super) struct Snapshot {
    pub(super) commit: String,
    pub(super) folder: PathBuf,
}

impl Cache {
    pub(super) fn of(place: &HubPlace) -> Self {
        Self(settings::cache().join(format!("{}--{}--{}", place.kind, place.owner, place.repo)))
    }

    /// That of a commit, or of the one that a branch or tag was at when it was last fetched.
    pub(super) fn last_seen(&self, revision: &str) -> Option<Snapshot> {
        match fs::read_to_string(self.0.join("refs").join(revision)) {
            Ok(commit) => self.snapshot(commit.trim()),
            Err(_) => self.snapshot(revision),
        }
    }

    pub(super) fn snapshot(&self, commit: &str) -> Option<Snapshot> {
        let folder = self.0.join("snapshots").join(commit);
        (stays_inside(commit) && folder.is_dir()).then(|| Snapshot { commit: commit.into(), folder })
    }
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
