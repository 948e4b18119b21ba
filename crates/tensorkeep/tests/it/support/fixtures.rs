//! The stored files, and what their writers read back from them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};
use tensorkeep::{Checkpoint, Tensor};

/// The type, shape and SHA-256 of each tensor. A meta tensor has no hash.
pub(crate) type Fingerprints = BTreeMap<String, (String, Vec<usize>, Option<String>)>;

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub(crate) fn bytes(name: &str) -> Vec<u8> {
    fs::read(path(name)).unwrap()
}

pub(crate) fn open(name: &str) -> Checkpoint {
    Checkpoint::open(path(name)).unwrap()
}

/// Every file or folder that a family's `expected.json` lists.
pub(crate) fn all() -> BTreeMap<String, Fingerprints> {
    let mut all = BTreeMap::new();
    for family in fs::read_dir(path("")).unwrap().map(Result::unwrap) {
        let Ok(manifest) = fs::read(family.path().join("expected.json")) else { continue };
        let files: BTreeMap<String, Fingerprints> = serde_json::from_slice(&manifest).unwrap();
        let family = family.file_name();
        all.extend(files.into_iter().map(|(file, tensors)| (format!("{}/{file}", family.display()), tensors)));
    }
    assert!(!all.is_empty(), "the fixtures are missing");
    all
}

pub(crate) fn fingerprints(checkpoint: &Checkpoint) -> Fingerprints {
    let fingerprint = |tensor: &Tensor| {
        let hash = tensor.has_data().then(|| hex::encode(Sha256::digest(tensor.read().unwrap())));
        (tensor.name().into(), (tensor.dtype().to_string(), tensor.shape().into(), hash))
    };
    checkpoint.tensors().iter().map(fingerprint).collect()
}
