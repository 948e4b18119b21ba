//! From what a user typed to a file, a folder or a store.

use std::{path::Path, sync::Arc};

#[cfg(feature = "remote-base")]
use crate::io::remote::{Bucket, HubPlace, WebFolder};
use crate::{
    base::{Result, unsupported},
    io::{FileSource, Folder, LocalFolder, LocalStore, Store, Window},
};

const SCHEMES: [&str; 6] = ["hf", "https", "http", "s3", "gs", "az"];

pub(crate) enum Found {
    /// A file, and the folder that it is in.
    File(Window, Box<dyn Folder>),
    Folder(Box<dyn Folder>),
}

/// The scheme and the rest, if `place` is not a local path.
pub(crate) fn as_url(place: &Path) -> Option<(&str, &str)> {
    place.to_str()?.split_once("://").filter(|(scheme, _)| SCHEMES.contains(scheme))
}

/// Whether it ends with a separator, as only a folder's path can.
pub(crate) fn is_spelled_as_folder(place: &Path) -> bool {
    place.to_string_lossy().ends_with(std::path::is_separator)
}

/// Whether both lead to one file or folder that exists.
pub(crate) fn are_same(one: &Path, other: &Path) -> bool {
    match as_url(one) {
        Some(_) => one == other,
        None => same_file::is_same_file(one, other).unwrap_or(false),
    }
}

/// The place as it may be printed: without a password, or the query that signs a link.
pub fn display_name(place: &Path) -> String {
    match as_url(place) {
        Some((scheme @ ("http" | "https"), rest)) => {
            let rest = rest.split(['?', '#']).next().unwrap_or(rest);
            let host_end = rest.find('/').unwrap_or(rest.len());
            format!("{scheme}://{}", &rest[rest[..host_end].rfind('@').map_or(0, |at| at + 1)..])
        }
        _ => place.display().to_string(),
    }
}

pub(crate) fn find(place: &Path) -> Result<Found> {
    match as_url(place) {
        None if place.is_dir() => Ok(Found::Folder(Box::new(LocalFolder::new(place)?))),
        None => Ok(Found::File(
            Window::new(FileSource::open(place)?),
            Box::new(LocalFolder::new(place.parent().unwrap_or(place))?),
        )),
        #[cfg(feature = "remote-base")]
        Some((scheme @ ("http" | "https"), rest)) => {
            let url = format!("{scheme}://{rest}");
            match HubPlace::of_page(&url) {
                Some(place) => place.find(),
                None => WebFolder::find(&url),
            }
        }
        #[cfg(feature = "remote-base")]
        Some(("hf", rest)) => HubPlace::parse(rest)?.find(),
        #[cfg(feature = "remote-base")]
        Some((scheme, rest)) => Bucket::open(scheme, rest).and_then(|(root, key)| file_or_folder(&root, key)),
        #[cfg(not(feature = "remote-base"))]
        Some(_) => Err(needs_feature()),
    }
}

/// A key in a bucket doesn't say which it is.
#[cfg(feature = "remote-base")]
fn file_or_folder(root: &dyn Folder, path: &str) -> Result<Found> {
    if let Some(file) = Some(path).filter(|path| !path.is_empty()).and_then(|path| root.open(path).transpose()) {
        return Ok(Found::File(file?, root.child(path.rsplit_once('/').unwrap_or_default().0)?));
    }
    let folder = root.child(path)?;
    match folder.list()?.is_empty() && folder.subfolders()?.is_empty() {
        true => Err(crate::ErrorKind::NotFound.into()),
        false => Ok(Found::Folder(folder)),
    }
}

/// The folder at `place`, to write in.
pub(crate) fn store(place: &Path) -> Result<Arc<dyn Store>> {
    match as_url(place) {
        None => Ok(Arc::new(LocalStore::new(place)?)),
        Some(("hf" | "http" | "https", _)) => {
            Err(unsupported!("this place can only be read; write to a file or a bucket"))
        }
        #[cfg(feature = "remote-base")]
        Some((scheme, rest)) => Ok(Arc::new(Bucket::open(scheme, rest).and_then(|(root, key)| root.below(key))?)),
        #[cfg(not(feature = "remote-base"))]
        Some(_) => Err(needs_feature()),
    }
}

#[cfg(not(feature = "remote-base"))]
fn needs_feature() -> crate::Error {
    unsupported!("a remote place needs tensorkeep's Cargo feature `remote`")
}
