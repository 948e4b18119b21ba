//! From what a user typed to a file, a folder or a store, on disk or elsewhere.

use std::path::Path;

use tensorkeep_core::{
    base::Result,
    io::{
        FileSource, LocalFolder, Window,
        location::{Found, as_url},
    },
};
#[cfg(feature = "remote-base")]
use tensorkeep_remote as remote;

pub(crate) fn find(place: &Path) -> Result<Found> {
    if let Some((scheme, rest)) = as_url(place) {
        return remote::find(scheme, rest);
    }
    if place.is_dir() {
        return Ok(Found::Folder(Box::new(LocalFolder::new(place)?)));
    }
    let file = Window::new(FileSource::open(place)?);
    Ok(Found::File(file, Box::new(LocalFolder::new(place.parent().unwrap_or(place))?)))
}

/// The folder at `place`, to write in.
#[cfg(feature = "save")]
pub(crate) fn store(place: &Path) -> Result<std::sync::Arc<dyn tensorkeep_core::io::Store>> {
    match as_url(place) {
        Some((scheme, rest)) => remote::store(scheme, rest),
        None => Ok(std::sync::Arc::new(tensorkeep_core::io::LocalStore::new(place)?)),
    }
}

#[cfg(not(feature = "remote-base"))]
mod remote {
    use tensorkeep_core::base::{Result, unsupported};

    pub(super) use self::needs_feature as find;
    #[cfg(feature = "save")]
    pub(super) use self::needs_feature as store;

    pub(super) fn needs_feature<T>(_scheme: &str, _rest: &str) -> Result<T> {
        Err(unsupported!("a URL needs tensorkeep's Cargo feature `remote`"))
    }
}
