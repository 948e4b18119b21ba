//! Zip and TAR archives around checkpoints. The conformance tests check their tensors' names and values.

use std::fs;

use tensorkeep::{Checkpoint, Format, OpenOptions, Value};

use crate::support::{
    Probe, assert_says,
    fixtures::{self, fingerprints},
    folder,
    torch::zip,
};

#[test]
fn the_format_is_the_archives_and_each_checkpoint_keeps_its_values() {
    assert_eq!(fixtures::open("archives/gzipped.nemo").format(), Some(Format::Tar));
    let agent = fixtures::open("archives/agent.zip");
    assert_eq!(agent.format(), Some(Format::Zip));
    assert_eq!(agent.value("policy.optimizer.param_groups.0.lr").unwrap(), &Value::Float(0.5));
}

#[test]
fn a_packed_folder_opens_as_the_folder_does() {
    for name in ["model_folders/safetensors_shards", "torch_distributed/two_ranks", "gguf/split", "onnx/external"] {
        let files = folder::files(&fixtures::path(name));
        let paths: Vec<_> = files.keys().map(|file| format!("top/{file}")).collect();
        let members: Vec<_> = paths.iter().zip(files.values()).map(|(path, bytes)| (&**path, &**bytes)).collect();
        let packed = Checkpoint::from_bytes(zip(&members, true)).unwrap();
        assert_eq!(fingerprints(&packed), fixtures::all()[name], "{name}");
    }
}

#[test]
fn opening_reads_no_tensor() {
    let mut model = Checkpoint::new();
    model.insert("w", crate::support::floats(&vec![1.0; 100_000])).unwrap();
    let (_, probe) = Probe::open(zip(&[("model.safetensors", &model.to_bytes(Format::Safetensors).unwrap())], false));
    assert!(probe.take_count() < 100_000);
}

#[test]
fn a_damaged_member_is_an_error_and_not_left_out() {
    let (whole, shard) = (fixtures::bytes("torch_zip/state_dict.pt"), "model-00001-of-00002.pt");
    assert_says(Checkpoint::from_bytes(zip(&[("a.pt", &whole), ("b.pt", &whole[..200])], false)), "truncated");
    let opened = Checkpoint::from_bytes(zip(&[(shard, &whole)], false));
    assert!(opened.is_err(), "one shard of two passed for a model");

    // The first of two checkpoints is all there.
    let tar = fixtures::bytes("archives/long_names.tar");
    let second = tar.windows(8).position(|window| window == b"short.pt").unwrap();
    assert_says(Checkpoint::from_bytes(tar[..second].to_vec()), "truncated");
}

#[test]
fn a_flipped_bit_that_only_the_archive_can_show_is_found() {
    let mut bytes = zip(&[("model.safetensors", &fixtures::bytes("safetensors/state_dict.safetensors"))], false);
    let value = bytes.windows(4).position(|window| window == 21f32.to_le_bytes()).unwrap();
    bytes[value] ^= 1;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &bytes).unwrap();
    assert_eq!(OpenOptions::new().verify(&file).unwrap().file_damage.len(), 1);
    for damaged in [Checkpoint::open(&file).unwrap(), Checkpoint::from_bytes(bytes).unwrap()] {
        assert_says(damaged.read_all(), "checksum");
        assert_says(damaged.to_bytes(Format::Safetensors), "checksum");
    }
    OpenOptions::new().checksums(false).open(&file).unwrap().read_all().unwrap();
}

#[test]
fn archives_nest_only_so_deep() {
    let mut bytes = fixtures::bytes("torch_zip/state_dict.pt");
    for _ in 0..3 {
        bytes = zip(&[("model.pt", &bytes)], false);
        assert_eq!(Checkpoint::from_bytes(bytes.clone()).unwrap().tensors().len(), 3);
    }
    assert_says(Checkpoint::from_bytes(zip(&[("model.pt", &bytes)], false)), "archives inside archives");
}
