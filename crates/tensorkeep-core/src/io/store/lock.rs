//! A lock on a local folder, which ends with its process and leaves no file behind.

use std::{
    fs::{self, File, TryLockError},
    path::PathBuf,
};

use same_file::Handle;

use crate::base::{ErrorKind, Result};

/// The system's lock on a file. A file that a killed holder left is not locked, and is simply taken over.
pub(super) struct LockFile {
    path: PathBuf,
    _locked: Handle,
}

impl LockFile {
    pub(super) fn take(path: PathBuf) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(&path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(ErrorKind::Locked.into()),
            Err(TryLockError::Error(error)) => {
                let _nobody_can_hold_it = fs::remove_file(path);
                return Err(error.into());
            }
        }
        // If the last holder removed the file after we opened it, then what we have locked keeps nobody out.
        let locked = Handle::from_file(file)?;
        if !Handle::from_path(&path).is_ok_and(|named| named == locked) {
            return Err(ErrorKind::Locked.into());
        }
        Ok(Self { path, _locked: locked })
    }
}

impl Drop for LockFile {
    /// The file goes while it is still locked.
    fn drop(&mut self) {
        let _harmless_if_it_stays = fs::remove_file(&self.path);
    }
}
