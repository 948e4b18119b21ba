//! Giving a new file the mode and the owner of the one that it replaces.

use std::{fs::File, io, path::Path};

/// Creates the file `path`, which is to take the place of `replaced`.
///
/// It is never open to more people than `replaced` is. If that doesn't exist, the umask decides, as for any new file.
#[cfg(unix)]
pub(super) fn create_like(path: &Path, replaced: &Path) -> io::Result<File> {
    use std::{
        fs::Permissions,
        os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    };

    let Ok(old) = replaced.metadata() else { return File::create_new(path) };
    let mut mode = old.mode() & 0o777;
    let file = File::options().write(true).create_new(true).mode(without_group_rights(mode)).open(path)?;

    // Only root may give a file away, but anyone may give it to a group that they are in.
    if fchown(&file, Some(old.uid()), Some(old.gid())).is_err() {
        let _checked_below = fchown(&file, None, Some(old.gid()));
    }
    if file.metadata()?.gid() != old.gid() {
        mode = without_group_rights(mode);
    }
    // A mount that has no `chmod` gives all its files one mode anyway.
    let _stays_as_created = file.set_permissions(Permissions::from_mode(mode));
    Ok(file)
}

/// The mode with no rights for the group but those that everyone has.
#[cfg(unix)]
fn without_group_rights(mode: u32) -> u32 {
    let everyone = mode & 0o007;
    mode & (0o707 | everyone << 3)
}

/// Elsewhere a new file inherits its access from its folder.
#[cfg(not(unix))]
pub(super) fn create_like(path: &Path, _replaced: &Path) -> io::Result<File> {
    File::create_new(path)
}
