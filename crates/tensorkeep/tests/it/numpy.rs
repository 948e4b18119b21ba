//! NumPy's files, beyond the values that the conformance tests check.

use tensorkeep::{Checkpoint, Format, Value};

use crate::support::{Probe, assert_says, fixtures, floats, torch};

#[test]
fn an_array_of_text_is_a_value() {
    let labels = Value::List(["cat", "dog"].map(|label| Value::Text(label.into())).into());
    assert_eq!(fixtures::open("numpy/with_text.npz").value("labels").unwrap(), &labels);
}

#[test]
fn a_cut_off_array_is_found_on_opening() {
    let mut array = fixtures::bytes("numpy/c_little.npy");
    array.truncate(array.len() - 30);
    assert_says(Checkpoint::from_bytes(torch::zip(&[("w.npy", &array)], false)), "`w`");
    assert_says(Checkpoint::from_bytes(array), "truncated: 30 bytes are missing");
}

#[test]
fn a_damaged_member_fails_its_checksum() {
    let mut file = fixtures::bytes("numpy/stored.npz");
    let at = file.windows(4).position(|window| window == 115f32.to_le_bytes()).unwrap();
    file[at] ^= 1;
    assert_says(Checkpoint::from_bytes(file).unwrap().read_all(), "tensor `c_little`: checksum mismatch");
}

#[test]
fn opening_reads_headers_and_no_data() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.insert("w", floats(&vec![1.0; 1 << 18])).unwrap();
    let (_, probe) = Probe::open(checkpoint.to_bytes(Format::Npz).unwrap());
    assert!(probe.take_count() < 16 << 10);
}

#[test]
fn a_name_that_would_unzip_elsewhere_is_refused() {
    for name in ["../w", "/w", "a/../../w", "..\\w"] {
        let mut checkpoint = Checkpoint::new();
        checkpoint.insert(name, floats(&[1.0])).unwrap();
        assert_says(checkpoint.to_bytes(Format::Npz), "not safe as a path");
    }
}
