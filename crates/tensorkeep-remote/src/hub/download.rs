//! Downloading a file under the name of its hash, carrying on from where an earlier attempt stopped.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::Path,
};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use tensorkeep_core::{
    base::{ErrorKind, Result},
    io::Window,
};

const BLOCK: usize = 4 << 20;

/// The Hub's name for a file's content: the SHA-256 of a large file, or Git's SHA-1 of a small one.
pub(super) struct ContentHash(String);

impl ContentHash {
    pub(super) fn from_etag(etag: &str) -> Option<Self> {
        let digits = etag.trim_start_matches("W/").trim_matches('"');
        let is_hash = matches!(digits.len(), 40 | 64) && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_hash.then(|| Self(digits.into()))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    fn hasher(&self, len: u64) -> Context {
        if self.0.len() == 64 {
            return Context::new(&SHA256);
        }
        let mut hasher = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        hasher.update(format!("blob {len}\0").as_bytes());
        hasher
    }
}

/// Makes `blob` a copy of `remote`, or nothing. `report` is told how many bytes are there so far, and can stop it.
pub(super) fn download(
    remote: &Window,
    hash: &ContentHash,
    blob: &Path,
    report: &dyn Fn(u64) -> Result<()>,
) -> Result<()> {
    let partial = blob.with_extension("incomplete");
    // What an earlier attempt left could be bad, so a mismatch after resuming gets a second attempt.
    let attempts = if partial.exists() { 2 } else { 1 };
    for _ in 0..attempts {
        match complete(remote, hash, &partial, report) {
            Ok(true) => return Ok(fs::rename(&partial, blob)?),
            Ok(false) => fs::remove_file(&partial)?,
            Err(error) => {
                // A full disk must not stay full.
                if matches!(error.kind(), ErrorKind::Io(_)) {
                    let _ = fs::remove_file(&partial);
                }
                return Err(error);
            }
        }
    }
    Err(ErrorKind::Network(format!("the download doesn't match its hash on the Hub, {}", hash.0)).into())
}

/// Adds the rest of the file, and returns whether the whole has the right hash.
fn complete(remote: &Window, hash: &ContentHash, partial: &Path, report: &dyn Fn(u64) -> Result<()>) -> Result<bool> {
    // Not opened for appending: where locks are not honoured, two writers then put the same bytes in the same places.
    let mut file = File::options().read(true).write(true).create(true).truncate(false).open(partial)?;
    let (len, present) = (remote.len(), file.metadata()?.len());
    if present > len {
        return Ok(false);
    }
    remote.will_read(present, len - present);

    let (mut hasher, mut buffer) = (hash.hasher(len), vec![0; BLOCK]);
    let mut done = 0;
    while done < len {
        let end = if done < present { present } else { len };
        let block = &mut buffer[..(end - done).min(BLOCK as u64) as usize];
        if done < present {
            file.read_exact(block)?;
        } else {
            remote.read_at(done, block)?;
            file.write_all(block)?;
        }
        hasher.update(block);
        done += block.len() as u64;
        report(done)?;
    }
    file.sync_all()?;
    Ok(hex::encode(hasher.finish()).eq_ignore_ascii_case(&hash.0))
}
