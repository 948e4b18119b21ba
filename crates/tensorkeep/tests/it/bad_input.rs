//! Each kind of bad file gets its own plain message.

use tensorkeep::{Checkpoint, Format, OpenOptions};

use crate::support::{
    assert_says, fixtures, safetensors_file,
    torch::{self, byte_tensor, dict, storage, tensor},
};

#[test]
fn other_kinds_of_file_are_named() {
    for (file, words) in [
        (&b""[..], "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<title>Sign in</title>", "HTML"),
        (b"{\"hidden_size\": 768}", "JSON text"),
        (b"class Net:\n    pass\n", "plain text"),
        (b"\x89PNG\r\n\x1a\n", "PNG image"),
        (&[0; 600], "zeros"),
        (&torch::zip(&[("notes.txt", b"hello")], false), "zip archive of other files"),
    ] {
        assert_says(Checkpoint::from_bytes(file.to_vec()), words);
    }
}

#[test]
fn a_cut_off_download_says_how_much_is_missing() {
    let burnpack = fixtures::open("torch_zip/ties.pt").to_bytes(Format::Burnpack).unwrap();
    let mut tar = torch::tar_file(&[7; 4096]);
    tar.truncate(tar.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    for (mut file, words) in [
        (fixtures::bytes("safetensors/state_dict.safetensors"), "truncated: 30 bytes are missing"),
        (fixtures::bytes("torch_legacy/state_dict.pth"), "truncated: 30 bytes are missing"),
        (burnpack, "truncated: 30 bytes are missing"),
        (tar, "truncated: 30 bytes are missing"),
        (fixtures::bytes("torch_zip/state_dict.pt"), "truncated"),
        (fixtures::bytes("plain_pickle/arrays_protocol_4.pkl"), "truncated"),
    ] {
        file.truncate(file.len() - 30);
        assert_says(Checkpoint::from_bytes(file), words);
    }
}

#[test]
fn a_missing_or_short_storage_is_found_on_opening() {
    let root = dict(&[("w", byte_tensor(8))]);
    let missing = torch::zip(&[("model/data.pkl", &torch::pickle(&root))], false);
    assert_says(Checkpoint::from_bytes(missing), "tensor `w`: its storage `0` is missing");

    let overreaching = dict(&[("w", tensor(storage("Byte", 5), 1, &[3], &[3]))]);
    for root in [root, overreaching] {
        for file in [torch::zip_file(&root, &[0; 5]), torch::legacy_file(&root, &[0; 5])] {
            assert_says(Checkpoint::from_bytes(file), "`w`: its storage is too short: it holds 5 bytes and needs 8");
        }
    }
}

#[test]
fn a_crc_mismatch_fails_every_way_of_reading() {
    let root = dict(&[("w", byte_tensor(7)), ("part", tensor(storage("Byte", 7), 4, &[2], &[1]))]);
    let mut file = torch::zip_file(&root, b"weights");
    let at = file.windows(7).position(|window| window == b"weights").unwrap();
    file[at] = b'h';

    let mut checkpoint = Checkpoint::from_bytes(file.clone()).unwrap();
    assert_says(checkpoint.tensor("w").unwrap().read(), "tensor `w`: checksum mismatch");
    checkpoint.retain(|tensor| tensor.name() == "part");
    assert_says(checkpoint.read_all(), "checksum mismatch");
    assert_says(checkpoint.materialize(), "checksum mismatch");
    assert_says(checkpoint.to_bytes(Format::Burnpack), "checksum mismatch");

    let unchecked = OpenOptions::new().checksums(false).open_bytes(file).unwrap();
    assert_eq!(unchecked.read_all().unwrap()["w"].as_bytes(), b"heights");
}

#[test]
fn two_tensors_cannot_share_a_name() {
    let nested = dict(&[("a.b", byte_tensor(1)), ("a", dict(&[("b", byte_tensor(1))]))]);
    let entry = |start| format!(r#""a.b":{{"dtype":"U8","shape":[1],"data_offsets":[{start},{}]}}"#, start + 1);
    let repeated = safetensors_file(&format!("{{{},{}}}", entry(0), entry(1)), &[0; 2]);
    for file in [torch::zip_file(&nested, &[0]), repeated] {
        assert_says(Checkpoint::from_bytes(file), "tensor `a.b`: two tensors have the same name");
    }
}

#[test]
fn errors_name_the_file_and_escape_control_characters() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, torch::zip_file(&dict(&[("red\x1b[31m\n", byte_tensor(8))]), &[])).unwrap();
    let error = Checkpoint::open(&file).unwrap_err();
    assert_eq!((error.file(), error.tensor()), (file.path().to_str(), Some("red\x1b[31m\n")));
    assert!(!error.to_string().contains(char::is_control));
}

#[test]
fn no_cut_gives_other_values_and_no_changed_byte_panics() {
    for name in [
        "torch_zip/zip64.pt",
        "torch_legacy/state_dict.pth",
        "torch_tar/state_dict.pth",
        "plain_pickle/arrays_protocol_2.pkl",
        "torch_sparse/legacy.pth",
        "torch_quantized/legacy.pth",
        "numpy/fortran_big.npy",
        "numpy/with_text.npz",
        "gzipped/legacy.pth.gz",
        "tensorkeep/version_1.safetensors",
        "tensorkeep/version_1.bpk",
    ] {
        let read = |file: Vec<u8>| Checkpoint::from_bytes(file)?.read_all();
        let file = fixtures::bytes(name);
        let whole = read(file.clone()).unwrap();
        for at in (0..file.len()).filter(|&at| file[at] != 0) {
            assert!(read(file[..at].into()).ok().is_none_or(|cut| cut == whole), "{name} cut at {at}");
            let mut changed = file.clone();
            changed[at] ^= 1 << (at % 8);
            drop(read(changed));
        }
    }
}
