//! PyTorch's distributed checkpoints.

use std::fs;

use tempfile::TempDir;
use tensorkeep::{Checkpoint, ErrorKind, Format, Result, Rules, Value};

use crate::support::{
    assert_says,
    fixtures::{self, fingerprints},
    folder,
};

const TWO_RANKS: &str = "torch_distributed/two_ranks";
const SECOND_RANK: &str = "__1_0.distcp";

/// A copy in which `file` has `to` wherever it had `from`.
fn patched(file: &str, from: &[u8], to: &[u8]) -> TempDir {
    let copy = folder::copy(TWO_RANKS);
    let mut bytes = fs::read(copy.path().join(file)).unwrap();
    let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(from)).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| bytes[at..][..to.len()].copy_from_slice(to));
    fs::write(copy.path().join(file), bytes).unwrap();
    copy
}

/// Part of a tensor of 4 by 3 that counts from 100. Each rank holds two rows.
fn rows(checkpoint: &Checkpoint, range: std::ops::Range<usize>) -> Result<Vec<f32>> {
    checkpoint.apply(&Rules::new().slice("model.rows", 0, range))?.tensor("model.rows")?.read()?.to_vec()
}

#[test]
fn the_metadata_file_opens_as_its_folder_does() {
    let checkpoint = fixtures::open(&format!("{TWO_RANKS}/.metadata"));
    assert_eq!(fingerprints(&checkpoint), fixtures::all()[TWO_RANKS]);
    assert_eq!(checkpoint.format(), Some(Format::PyTorchDistributed));
}

#[test]
fn items_that_are_not_tensors_are_values() {
    let checkpoint = fixtures::open(TWO_RANKS);
    for (path, value) in [
        ("epoch", Value::Int(12)),
        ("name", Value::Text("tiny".into())),
        ("optimizer.param_groups.0.lr", Value::Float(0.125)),
        ("optimizer.param_groups.0.betas.1", Value::Float(0.99)),
    ] {
        assert_eq!(checkpoint.value(path).unwrap(), &value);
    }
}

#[test]
fn a_slice_reads_only_the_chunks_that_it_touches() {
    let copy = folder::copy(TWO_RANKS);
    let checkpoint = Checkpoint::open(&copy).unwrap();
    assert_eq!(rows(&fixtures::open(TWO_RANKS), 1..3).unwrap(), [103.0, 104.0, 105.0, 106.0, 107.0, 108.0]);
    fs::write(copy.path().join(SECOND_RANK), "").unwrap();
    assert_eq!(rows(&checkpoint, 0..2).unwrap(), [100.0, 101.0, 102.0, 103.0, 104.0, 105.0]);
    assert!(matches!(rows(&checkpoint, 1..3).unwrap_err().kind(), ErrorKind::Changed));
}

#[test]
fn a_damaged_chunk_fails_its_checksum() {
    let copy = patched(SECOND_RANK, &107f32.to_le_bytes(), &[1]);
    let checkpoint = Checkpoint::open(&copy).unwrap();
    assert_says(checkpoint.tensor("model.rows").unwrap().read(), "checksum mismatch");
    assert_says(checkpoint.read_all(), "checksum mismatch");
    assert_says(checkpoint.to_bytes(Format::Safetensors), "checksum mismatch");
}

#[test]
fn chunks_must_cover_their_tensor_exactly() {
    // `uneven_rows` is 5 by 2, and its second chunk starts at row 3.
    let pair = |first, second| [b'K', first, b'K', second, 0x86];
    for (from, to, words) in [
        (pair(5, 2), pair(6, 2), "there is a gap in its chunks: 2 elements are missing"),
        (pair(5, 2), pair(4, 2), "a chunk lies outside the tensor"),
        (pair(3, 0), pair(2, 0), "two of its chunks overlap"),
    ] {
        assert_says(
            Checkpoint::open(patched(".metadata", &from, &to)),
            &format!("`model.uneven_rows`: the file is damaged: {words}"),
        );
    }
}

#[test]
fn a_rank_that_is_missing_cut_off_or_elsewhere_is_found_on_opening() {
    let copy = folder::copy(TWO_RANKS);
    let path = copy.path().join(SECOND_RANK);
    fs::write(&path, &fs::read(&path).unwrap()[..100]).unwrap();
    assert_says(Checkpoint::open(&copy), "truncated");
    fs::remove_file(path).unwrap();
    assert_says(Checkpoint::open(&copy), &format!("`{SECOND_RANK}` is missing"));
    assert_says(Checkpoint::open(patched(".metadata", SECOND_RANK.as_bytes(), b"../")), "outside its folder");
}

#[test]
fn changed_bytes_in_the_metadata_cause_no_panic() {
    let copy = folder::copy(TWO_RANKS);
    let metadata = fixtures::bytes(&format!("{TWO_RANKS}/.metadata"));
    let refused = (0..metadata.len()).step_by(7).filter(|&at| {
        let mut changed = metadata.clone();
        changed[at] ^= 1 << (at % 8);
        fs::write(copy.path().join(".metadata"), changed).unwrap();
        Checkpoint::open(&copy).and_then(|checkpoint| checkpoint.read_all()).is_err()
    });
    assert!(refused.count() > metadata.len() / 7 / 2);
}
