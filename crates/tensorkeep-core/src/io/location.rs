//! What a user typed for a file or a folder.

use std::path::{Component, Path};

use super::{Folder, Window};

const SCHEMES: [&str; 6] = ["hf", "https", "http", "s3", "gs", "az"];

/// What is at a place.
pub enum Found {
    /// A file, and the folder that it is in.
    File(Window, Box<dyn Folder>),
    Folder(Box<dyn Folder>),
}

/// The scheme and the rest, if `place` is not a local path.
pub fn as_url(place: &Path) -> Option<(&str, &str)> {
    place.to_str()?.split_once("://").filter(|(scheme, _)| SCHEMES.contains(scheme))
}

/// Whether it ends with a separator, as only a folder's path can.
pub fn is_spelled_as_folder(place: &Path) -> bool {
    place.to_string_lossy().ends_with(std::path::is_separator)
}

/// Whether both lead to one file or folder that exists.
pub fn are_same(one: &Path, other: &Path) -> bool {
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

/// The folder of the repository in the Hub's cache that a canonical `path` lies in, such as `…/models--owner--name`.
pub fn cached_repository(path: &Path) -> Option<&Path> {
    let is_repository = |folder: &Path| {
        let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        ["models--", "datasets--", "spaces--"].iter().any(|kind| name.starts_with(kind))
    };
    let is_content = |part: Component<'_>| part.as_os_str() == "snapshots" || part.as_os_str() == "blobs";
    let holds_path = |folder: &Path| {
        path.strip_prefix(folder).is_ok_and(|inside| inside.components().next().is_some_and(is_content))
    };
    path.ancestors().find(|folder| is_repository(folder) && holds_path(folder))
}

/// How the name starts of the hidden folder that holds the files that a save is replacing. One that a killed save
/// left stays until another save is complete, since it may hold the only copy of a model.
pub const SET_ASIDE_PREFIX: &str = ".tensorkeep-replaced-";
