//! Every fixture reads as the library that wrote it reads it.

use tensorkeep::{Checkpoint, Format};

use crate::support::{
    assert_says,
    fixtures::{self, fingerprints},
};

#[test]
fn by_path_by_bytes_and_materialized() {
    for (name, expected) in fixtures::all() {
        let opened = fixtures::open(&name);
        assert_eq!(fingerprints(&opened), expected, "{name} by path");
        assert_eq!(fingerprints(&opened.materialize().unwrap()), expected, "{name} materialized");
        if fixtures::path(&name).is_file() {
            let in_memory = Checkpoint::from_bytes(fixtures::bytes(&name)).unwrap();
            assert_eq!(fingerprints(&in_memory), expected, "{name} by bytes");
        }
    }
}

#[test]
fn read_all_agrees_with_single_reads() {
    for name in fixtures::all().keys() {
        let mut checkpoint = fixtures::open(name);
        checkpoint.retain(|tensor| tensor.has_data());
        let single = checkpoint.tensors().iter().map(|tensor| (tensor.name().into(), tensor.read().unwrap()));
        assert_eq!(checkpoint.read_all().unwrap(), single.collect(), "{name}");
    }
}

#[test]
fn the_format_is_told_by_content() {
    for (name, format) in [
        ("torch_zip/state_dict.pt", Format::PyTorchZip),
        ("torch_legacy/protocol_1.pth", Format::PyTorchLegacy),
        ("torch_tar/state_dict.pth", Format::PyTorchTar),
        ("plain_pickle/tensors_protocol_0.pkl", Format::Pickle),
        ("safetensors/state_dict.safetensors", Format::Safetensors),
        ("torchscript/module.pt", Format::TorchScript),
        ("gzipped/legacy.pth.gz", Format::PyTorchLegacy),
        ("numpy/c_little.npy", Format::Npy),
        ("numpy/compressed.npz", Format::Npz),
    ] {
        let file = tempfile::NamedTempFile::with_suffix(".bpk").unwrap();
        std::fs::write(&file, fixtures::bytes(name)).unwrap();
        assert_eq!(Checkpoint::open(&file).unwrap().format(), Some(format));
    }
}

#[test]
fn only_the_same_view_of_the_same_storage_is_a_tie() {
    for name in ["torch_zip/ties.pt", "torch_legacy/ties.pth"] {
        let checkpoint = fixtures::open(name);
        assert_eq!(checkpoint.ties(), [["embed.weight", "head.weight"]]);
        assert_eq!(checkpoint.materialize().unwrap().ties(), checkpoint.ties());
    }
}

#[test]
fn a_meta_tensor_is_listed_but_never_made_up() {
    let checkpoint = fixtures::open("torch_zip/meta.pt");
    assert_says(checkpoint.tensor("meta").unwrap().read(), "meta tensor");
    assert_says(checkpoint.read_all(), "meta tensor");
    assert_says(checkpoint.to_bytes(Format::Safetensors), "meta tensor");
}

#[test]
fn an_unknown_name_suggests_the_nearest() {
    let checkpoint = fixtures::open("torch_zip/training.pt");
    assert!(checkpoint.contains("state_dict.weight") && !checkpoint.contains("weight"));
    assert_says(checkpoint.tensor("state_dict.wieght"), "nearest names are `state_dict.weight`");
    assert_says(checkpoint.tensor("bias"), "nearest names are `state_dict.bias`");
    assert_says(checkpoint.value("config.dropuot"), "nearest names are `config.dropout`");
}
