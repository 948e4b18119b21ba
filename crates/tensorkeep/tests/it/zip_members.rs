//! Damage in any member of a zip is found, whatever the member became.

use std::fs;

use tensorkeep::{Checkpoint, OpenOptions, Tolerance};

use crate::support::{
    assert_says, fixtures, npy_file,
    torch::{self, byte_tensor, dict},
};

/// `file` with the last byte of the last `text` in it replaced.
fn damaged(file: &[u8], text: &[u8], byte: u8) -> Vec<u8> {
    let start = file.windows(text.len()).rposition(|window| window == text).unwrap();
    let mut file = file.to_vec();
    file[start + text.len() - 1] = byte;
    file
}

fn is_sound(file: &[u8]) -> bool {
    let path = tempfile::NamedTempFile::new().unwrap();
    fs::write(&path, file).unwrap();
    OpenOptions::new().verify(&path).unwrap().is_sound()
}

fn array(descr: &str, len: usize, data: &[u8]) -> Vec<u8> {
    npy_file(&format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({len},), }}\n"), data)
}

#[test]
fn in_an_npz() {
    let members: [(&str, &[u8]); 5] = [
        ("w.npy", &array("<f4", 3, &[1; 12])),
        ("labels.npy", &array("<U1", 2, b"y\0\0\0z\0\0\0")),
        ("dates.npy", &array("<M8[s]", 1, b"tomorrow")),
        ("empty.npy", &array("<i8", 0, b"")),
        ("__MACOSX/._w.npy", b"litter"),
    ];
    let file = torch::zip(&members, false);
    assert!(is_sound(&file));
    assert!(!is_sound(&damaged(&file, b"litter", b'!')));
    let changes: [(&[u8], u8); 5] =
        [(b"<f", b'S'), (b"(3", b'0'), (b"y\0\0\0z", b'x'), (b"tomorrow", b'!'), (b"<i", b'u')];
    for (text, byte) in changes {
        let file = damaged(&file, text, byte);
        assert!(!is_sound(&file), "{}", text.escape_ascii());
        assert_says(Checkpoint::from_bytes(file), "checksum");
    }
}

#[test]
fn in_a_pytorch_zip_alone_or_with_others_in_an_archive() {
    let pickle = torch::pickle(&dict(&[("w", byte_tensor(2))]));
    let members: [(&str, &[u8]); 5] = [
        ("m/data.pkl", &pickle),
        ("m/data/0", &[1, 2]),
        ("m/data/1", b"never viewed"),
        ("m/dataset.txt", b"named like a storage"),
        ("elsewhere/notes", b"outside the root"),
    ];
    let file = torch::zip(&members, false);
    assert!(is_sound(&file));
    for (_, content) in &members[2..] {
        let file = damaged(&file, content, b'!');
        assert!(!is_sound(&file));

        let mut tar = tar::Builder::new(Vec::new());
        for name in ["a.pt", "b.pt"] {
            let mut header = tar::Header::new_ustar();
            header.set_size(file.len() as u64);
            tar.append_data(&mut header, name, &file[..]).unwrap();
        }
        assert!(!is_sound(&tar.into_inner().unwrap()));
    }
}

#[test]
fn in_an_exported_program() {
    let members: [(&str, &[u8]); 4] = [
        ("m/archive_format", b"pt2"),
        ("m/models/model.json", b"the graph"),
        ("m/data/weights/model_weights_config.json", br#"{"config": {}}"#),
        ("m/data/constants/model_constants_config.json", br#"{"config": {}}"#),
    ];
    let file = torch::zip(&members, false);
    assert!(is_sound(&file));
    assert!(!is_sound(&damaged(&file, b"the graph", b'!')));
}

#[test]
fn an_archive_does_not_pass_over_a_checkpoint_that_it_cannot_open() {
    let policy = fixtures::bytes("torch_zip/state_dict.pt");
    let beside = |name| Checkpoint::from_bytes(torch::zip(&[("policy.pth", &policy), (name, &[0; 600])], false));
    assert_says(beside("critic.pth"), "zeros");
    assert_says(beside("pytorch_model.bin"), "zeros");
    let alone = Checkpoint::from_bytes(policy.clone()).unwrap();
    assert!(beside("vocab.bin").unwrap().diff(&alone, Tolerance::default()).unwrap().different.is_empty());
}
