use std::fs;

use tensorkeep::Checkpoint;

use crate::support::Folder;

#[test]
fn a_chain_of_conversions_keeps_tensors_values_and_convention() {
    let folder = Folder::new();
    folder.run("convert spirals.pt a.bpk").succeeds();
    folder.run("convert a.bpk b.safetensors").succeeds();
    let [before, after] =
        ["spirals.pt", "b.safetensors"].map(|file| folder.run(&format!("inspect {file} --json --hash")).json());
    for field in ["tensors", "values", "convention"] {
        assert_eq!(before[field], after[field]);
    }
}

#[test]
fn an_existing_file_is_replaced_only_by_force() {
    let folder = Folder::new();
    fs::write(folder.path("out.bpk"), "precious").unwrap();
    folder.run("convert spirals.pt out.bpk").fails_with("--force");
    assert_eq!(fs::read(folder.path("out.bpk")).unwrap(), b"precious");
    folder.run("convert spirals.pt out.bpk --force").succeeds();
    folder.run("convert out.bpk out.bpk --force").succeeds();
    let read = |file| Checkpoint::open(folder.path(file)).unwrap().read_all().unwrap();
    assert_eq!(read("out.bpk"), read("spirals.pt"));
}

#[test]
fn a_failed_conversion_leaves_nothing_behind() {
    let folder = Folder::new();
    let sample = Checkpoint::open(folder.path("spirals.pt")).unwrap();
    let weights = sample.tensors()[0].read().unwrap();
    let mut bytes = fs::read(folder.path("spirals.pt")).unwrap();
    let at = bytes.windows(16).position(|window| window == &weights.as_bytes()[..16]).unwrap();
    bytes[at] ^= 1;
    fs::write(folder.path("spirals.pt"), bytes).unwrap();

    folder.run("convert spirals.pt out.safetensors").fails_with("checksum mismatch");
    folder.run("convert spirals.pt out.onnx").fails_with("use .safetensors");
    assert_eq!(folder.files(), ["spirals.pt"]);
    folder.run("convert spirals.pt out.safetensors --no-checksums").succeeds();
}
