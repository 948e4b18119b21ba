//! Temporary folders of checkpoint files.

use std::{collections::BTreeMap, fs, path::Path};

use tempfile::TempDir;

use super::fixtures;

/// A copy of a fixture that is a folder.
pub(crate) fn copy(name: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    for (name, bytes) in files(&fixtures::path(name)) {
        fs::write(copy.path().join(name), bytes).unwrap();
    }
    copy
}

pub(crate) fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The bytes of each file in a folder that holds nothing but files.
pub(crate) fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    names(folder).into_iter().map(|name| (name.clone(), fs::read(folder.join(name)).unwrap())).collect()
}
