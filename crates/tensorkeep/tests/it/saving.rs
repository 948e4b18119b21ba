//! Writing one file.

use std::fs;

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use tensorkeep::{Checkpoint, Convention, DType, ErrorKind, Format, SaveOptions, Tensor, Warning};

use crate::support::{
    Probe, WRITABLE, all_allowed, assert_says,
    fixtures::{self, fingerprints},
    floats, round_trip, round_trip_with_values,
};

/// A fixture without the tensors that `format` has no place for.
fn storable(name: &str, format: Format) -> Checkpoint {
    let holds = |dtype: DType| match format {
        Format::Burnpack => !dtype.is_complex() && (!dtype.is_float() || dtype.bits() >= 16),
        Format::Npz => (!dtype.is_float() || dtype.bits() >= 16) && !matches!(dtype, DType::BF16 | DType::C32),
        Format::PyTorchZip => true,
        _ => !matches!(dtype, DType::C32 | DType::C128),
    };
    let mut checkpoint = fixtures::open(name);
    checkpoint.retain(|tensor| tensor.has_data() && holds(tensor.dtype()));
    all_allowed(&checkpoint)
}

#[test]
fn every_fixture_survives_both_formats() {
    for (name, format) in fixtures::all().keys().flat_map(|name| WRITABLE.map(|format| (name, format))) {
        let original = storable(name, format);
        let copy = round_trip(&original, format);
        assert_eq!(fingerprints(&copy), fingerprints(&original), "{name} as {format}");
        assert_eq!(copy.ties(), original.ties(), "{name} as {format}");
        assert_eq!(copy.convention(), original.convention(), "{name} as {format}");
        assert!(original.to_bytes(format).unwrap() == storable(name, format).to_bytes(format).unwrap(), "{name}");
    }
}

#[test]
fn every_fixture_survives_both_zip_formats() {
    for name in fixtures::all().keys() {
        for format in [Format::PyTorchZip, Format::Npz] {
            let original = storable(name, format);
            let copy = round_trip(&original, format);
            assert_eq!(fingerprints(&copy), fingerprints(&original), "{name} as {format}");
            assert!(format == Format::Npz || copy.ties() == original.ties(), "{name}");
        }
    }
    let training = fixtures::open("torch_zip/training.pt");
    let copy = round_trip_with_values(&training, Format::PyTorchZip);
    for path in ["epoch", "best_loss", "config", "optimizer.param_groups", "extremes.unsigned"] {
        assert_eq!(copy.value(path).unwrap(), training.value(path).unwrap(), "{path}");
    }
}

#[test]
fn dedupe_stores_a_tie_once_and_reading_restores_it() {
    let (original, folder) = (fixtures::open("torch_zip/ties.pt"), tempfile::tempdir().unwrap());
    let plain = SaveOptions::new();
    for (name, options) in [("a.safetensors", &plain), ("a.bpk", &plain), ("a", &plain.clone().max_shard_size(1))] {
        let path = folder.path().join(name);
        options.clone().dedupe(true).save(&original, &path).unwrap();
        let copy = Checkpoint::open(path).unwrap();
        assert_eq!((fingerprints(&copy), copy.ties()), (fingerprints(&original), original.ties()), "{name}");
    }
    let bytes = fs::read(folder.path().join("a.safetensors")).unwrap();
    let stored = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!((stored.len(), stored.tensor("head.weight").is_ok()), (3, false));
    assert_eq!(fs::read_dir(folder.path().join("a")).unwrap().count(), 3 + 1);
}

#[test]
fn a_type_that_the_target_cannot_hold_is_refused_before_any_read() {
    let (mut checkpoint, probe) = Probe::open(fixtures::bytes("torch_zip/dtypes.pt"));
    checkpoint.retain(|tensor| ["F32", "BF16", "C128"].contains(&tensor.name()));
    probe.take_count();
    let folder = tempfile::tempdir().unwrap();
    assert_says(checkpoint.save(folder.path().join("a.npz")), "BF16 values; cast them to F32");
    assert_says(
        SaveOptions::new().max_shard_size(1).save(&checkpoint, folder.path().join("a")),
        "C128 values; cast them to C64",
    );
    assert_eq!((probe.take_count(), fs::read_dir(&folder).unwrap().count()), (0, 0));
}

#[test]
fn values_survive_both_formats() {
    let original = fixtures::open("torch_zip/training.pt");
    for format in WRITABLE {
        let copy = round_trip_with_values(&original, format);
        assert_eq!(copy.values(), original.values(), "{format}");
        assert_eq!(copy.convention(), Some(Convention::PyTorch));
    }
}

#[test]
fn the_safetensors_crate_reads_ours_aligned() {
    for name in fixtures::all().keys() {
        let ours = storable(name, Format::Safetensors);
        let bytes = ours.to_bytes(Format::Safetensors).unwrap();
        let theirs = SafeTensors::deserialize(&bytes).unwrap();
        assert_eq!(theirs.len(), ours.tensors().len(), "{name}");
        for tensor in ours.tensors() {
            let view = theirs.tensor(tensor.name()).unwrap();
            assert_eq!((view.dtype().to_string(), view.shape()), (tensor.dtype().to_string(), tensor.shape()));
            assert_eq!(view.data(), tensor.read().unwrap().as_bytes(), "{name}");
            let offset = view.data().as_ptr().addr() - bytes.as_ptr().addr();
            assert_eq!(offset % tensor.dtype().bits().div_ceil(8), 0, "{name}");
        }
    }
}

#[test]
fn we_read_the_safetensors_crates() {
    let values = floats(&[1.0, -2.5]);
    let view = TensorView::new(Dtype::F32, vec![2], values.as_bytes()).unwrap();
    let bytes = safetensors::serialize([("w", view)], Some([("licence".into(), "MIT".into())].into())).unwrap();
    let checkpoint = Checkpoint::from_bytes(bytes).unwrap();
    assert_eq!(checkpoint.read_all().unwrap(), [("w".into(), values)].into());
    assert_eq!(checkpoint.metadata()["licence"], "MIT");
}

#[test]
fn what_cannot_be_carried_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let saved = fixtures::open("torch_zip/module.pt").save(folder.path().join("model.bpk")).unwrap();
    assert_eq!(saved.warnings, [Warning::UnnamedTensors { first: "cache".into(), count: 2 }]);
    let complex = fixtures::open("torch_zip/conj_neg.pt");
    assert_says(complex.to_bytes(Format::Safetensors), "tensor `conj_transposed`: safetensors can't hold C128");
}

#[test]
fn a_refused_or_failed_save_leaves_the_folder_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    fs::write(&path, "old").unwrap();
    let (checkpoint, probe) = Probe::open(fixtures::bytes("torch_zip/state_dict.pt"));

    let refusal = SaveOptions::new().overwrite(false).save(&checkpoint, &path).unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::AlreadyExists));
    assert_says(checkpoint.save(folder.path().join("model.onnx")), "use .safetensors, .bpk");
    probe.unplug();
    assert_says(checkpoint.save(&path), "unplugged");
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_checkpoint_can_replace_its_own_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    fs::write(&path, fixtures::bytes("safetensors/state_dict.safetensors")).unwrap();
    let mut checkpoint = Checkpoint::open(&path).unwrap();
    checkpoint.insert("added", Tensor::from(floats(&[1.0]))).unwrap();
    assert_eq!(checkpoint.save(&path).unwrap().bytes, path.metadata().unwrap().len());
    assert_eq!(fingerprints(&Checkpoint::open(&path).unwrap()), fingerprints(&checkpoint));
}

#[test]
#[cfg(unix)]
fn permissions_are_those_of_any_new_file_or_of_the_one_replaced() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let (path, ordinary) = (folder.path().join("model.bpk"), folder.path().join("ordinary"));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    fs::write(&ordinary, "").unwrap();
    Checkpoint::new().allow(tensorkeep::Allow::Empty).save(&path).unwrap();
    assert_eq!(mode(&path), mode(&ordinary));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    Checkpoint::new().allow(tensorkeep::Allow::Empty).save(&path).unwrap();
    assert_eq!(mode(&path), 0o640);
}
