//! A lock on a local folder, which ends with its process and leaves no file behind.

use std::{
    fs::{self, File, TryLockError},
    mem,
    path::PathBuf,
    process, thread,
    time::Duration,
};

use same_file::Handle;

#[cfg(unix)]
use super::forks::ClosedInChildren;
use crate::base::{ErrorKind, Result};

/// The child of a holder that died right after forking lets go as soon as it first runs. These waits cover that.
const WAITS_IN_MS: [u64; 4] = [5, 20, 75, 200];

/// The system's lock on a file. A file that a killed holder left is not locked, and is simply taken over.
pub(super) struct LockFile {
    path: PathBuf,
    process: u32,
    held: Option<Held>,
}

/// The fields are dropped in this order.
struct Held {
    #[cfg(unix)]
    _not_inherited: Option<ClosedInChildren>,
    file: Handle,
}

impl LockFile {
    pub(super) fn take(path: PathBuf) -> Result<Self> {
        let file = Handle::from_file(File::options().read(true).append(true).create(true).open(&path)?)?;
        let held = Held {
            #[cfg(unix)]
            _not_inherited: ClosedInChildren::new(file.as_file()),
            file,
        };
        match lock_soon(held.file.as_file()) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(ErrorKind::Locked.into()),
            Err(TryLockError::Error(error)) => {
                let _nobody_can_hold_it = fs::remove_file(path);
                return Err(error.into());
            }
        }
        // If the last holder removed the file after we opened it, then what we have locked keeps nobody out.
        if !Handle::from_path(&path).is_ok_and(|named| named == held.file) {
            return Err(ErrorKind::Locked.into());
        }
        Ok(Self { path, process: process::id(), held: Some(held) })
    }
}

fn lock_soon(file: &File) -> Result<(), TryLockError> {
    for wait in WAITS_IN_MS {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(wait)),
            outcome => return outcome,
        }
    }
    file.try_lock()
}

impl Drop for LockFile {
    /// The file goes while it is still locked.
    fn drop(&mut self) {
        if process::id() == self.process {
            let _harmless_if_it_stays = fs::remove_file(&self.path);
        } else {
            // The lock is the parent's, and the fork has closed this copy of the file.
            mem::forget(self.held.take());
        }
    }
}
