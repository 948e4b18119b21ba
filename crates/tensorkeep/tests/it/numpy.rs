//! NumPy's files, beyond the values that the conformance tests check.

use tensorkeep::{Checkpoint, Format, Value};

use crate::support::{Probe, assert_says, fixtures, floats, npy_file, torch};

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

#[test]
fn a_header_is_read_however_python_spelled_it() {
    for dict in [
        "{'descr': '<u2', 'fortran_order': False, 'shape': (2, 1), }",
        "{u'shape': (2L, 1L), u'fortran_order': False, u'descr': '<u2'}",
        "{\"descr\":\"<u2\",\n \"fortran_order\":False,\"shape\":( 2 , 1 , )}",
    ] {
        let checkpoint = Checkpoint::from_bytes(npy_file(dict, &[1, 0, 2, 0])).unwrap();
        let array = checkpoint.tensors()[0].read().unwrap();
        assert_eq!((array.shape(), array.as_slice::<u16>().unwrap()), (&[2, 1][..], &[1, 2][..]), "{dict}");
    }
}

#[test]
fn a_structured_type_keeps_its_spelling() {
    let fields = r#"[('it\'s ]', '|u1', (2,)), ("'shape': (9,)", [('x', '|u1')])]"#;
    let file = npy_file(&format!("{{'descr': {fields}, 'fortran_order': False, 'shape': (1,)}}"), &[1, 2, 3]);
    let checkpoint = Checkpoint::from_bytes(file).unwrap();
    assert_eq!(checkpoint.value("tensor.descr").unwrap(), &Value::Text(fields.into()));
    assert_eq!(checkpoint.value("tensor.shape").unwrap(), &Value::List(vec![Value::Int(1)]));
}

#[test]
fn a_header_that_nests_without_end_is_refused() {
    for descr in ["[(".repeat(100_000), ["[".repeat(60), "]".repeat(59)].concat()] {
        let file = npy_file(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ()}}"), &[]);
        assert_says(Checkpoint::from_bytes(file), "its NumPy header can't be read");
    }
}
