//! What is read, when, and from which file.

use std::fs;

use tensorkeep::{Checkpoint, ErrorKind, Format};

use crate::support::{
    Probe, assert_says,
    fixtures::{self, fingerprints},
    torch::{self, byte_tensor, dict, storage, tensor},
};

const LEN: usize = 1 << 20;
/// A zip member's header, which is read along with its first tensor.
const SLACK: usize = 64;

#[test]
fn opening_reads_the_index_and_no_more() {
    let (root, data) = (dict(&[("w", byte_tensor(LEN))]), vec![7; LEN]);
    let zip = torch::zip_file(&root, &data);
    let converted = |format| Checkpoint::from_bytes(zip.clone()).unwrap().to_bytes(format).unwrap();
    let (legacy, tar) = (torch::legacy_file(&root, &data), torch::tar_file(&data));
    for file in [converted(Format::Safetensors), converted(Format::Burnpack), zip, legacy, tar] {
        let (checkpoint, probe) = Probe::open(file);
        let format = checkpoint.format();
        assert!(probe.take_count() < 16 << 10, "{format:?}");
        assert_eq!(checkpoint.tensors()[0].shape(), [LEN]);
        assert_eq!(probe.take_count(), 0, "{format:?}");
        assert!(checkpoint.tensor("w").unwrap().read().unwrap().as_bytes() == data, "{format:?}");
        assert!((LEN..LEN + SLACK).contains(&probe.take_count()), "{format:?}");
    }
}

#[test]
fn a_view_reads_only_its_own_bytes() {
    let row = tensor(storage("Byte", LEN), 5000, &[100], &[1]);
    let column = tensor(storage("Byte", LEN), 3, &[100], &[10_000]);
    let (root, data) = (dict(&[("row", row), ("column", column)]), vec![7; LEN]);
    for file in [torch::zip_file(&root, &data), torch::legacy_file(&root, &data)] {
        let (checkpoint, probe) = Probe::open(file);
        probe.take_count();
        for name in ["row", "column"] {
            checkpoint.tensor(name).unwrap().read().unwrap();
            assert!((100..100 + SLACK).contains(&probe.take_count()), "{name}");
        }
    }
}

#[test]
fn a_materialized_checkpoint_needs_no_source() {
    let (lazy, probe) = Probe::open(fixtures::bytes("torch_zip/module.pt"));
    let (expected, eager) = (fingerprints(&lazy), lazy.materialize().unwrap());
    probe.unplug();
    assert_says(lazy.tensor("scale").unwrap().read(), "tensor `scale`: unplugged");
    assert_eq!(fingerprints(&eager), expected);
    let tensorkeep::Value::Tensor(mask) = eager.value("mask").unwrap() else { panic!("`mask` is a tensor") };
    assert_eq!(mask.read().unwrap().to_vec::<f32>().unwrap(), [40.0, 41.0]);
}

#[test]
fn replacing_or_deleting_the_path_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) = (folder.path().join("model.pt"), folder.path().join("other.pt"));
    fs::write(&path, fixtures::bytes("torch_zip/views.pt")).unwrap();
    fs::write(&other, fixtures::bytes("torch_zip/ties.pt")).unwrap();
    let (checkpoint, expected) = (Checkpoint::open(&path).unwrap(), &fixtures::all()["torch_zip/views.pt"]);
    fs::rename(&other, &path).unwrap();
    assert_eq!(&fingerprints(&checkpoint), expected);
    fs::remove_file(&path).unwrap();
    assert_eq!(&fingerprints(&checkpoint), expected);
}

#[test]
fn a_file_changed_in_place_is_an_error() {
    let touch: fn(&fs::File) = |file| file.set_modified(std::time::UNIX_EPOCH).unwrap();
    for change in [touch, |file| file.set_len(10).unwrap()] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, fixtures::bytes("torch_legacy/state_dict.pth")).unwrap();
        let checkpoint = Checkpoint::open(&file).unwrap();
        change(file.as_file());
        assert!(matches!(checkpoint.read_all().unwrap_err().kind(), ErrorKind::Changed));
    }
}
