//! Flax's MessagePack. The conformance tests compare its values with Flax's own.

use tensorkeep::{Checkpoint, Format, Value, adapter::Orientation};

use crate::support::{Probe, assert_says, fixtures, layouts};

#[test]
fn what_is_no_array_is_a_value() {
    let checkpoint = fixtures::open("flax/state.msgpack");
    assert_eq!(checkpoint.format(), Some(Format::Flax));
    assert_eq!(checkpoint.value("loss").unwrap(), &Value::Float(0.25));
    assert_eq!(checkpoint.value("config.name").unwrap(), &Value::Text("tiny".into()));
    assert_eq!(checkpoint.value("config.root").unwrap().deserialize::<[f64; 2]>().unwrap(), [0.0, 1.0]);
    assert!(checkpoint.value("params").is_err());
}

#[test]
fn a_kernel_is_in_out_and_an_embedding_is_no_kernel() {
    let checkpoint = fixtures::open("flax/state.msgpack");
    assert_eq!(layouts::of_square(&checkpoint, "params.Dense_0.kernel"), Some(Orientation::InOut));
    assert_eq!(layouts::of_square(&checkpoint, "params.Embed_0.embedding"), None);
}

/// A map of one array of `len` bytes, whose type has a name of four letters.
fn one_array(type_name: &[u8; 4], len: u16) -> Vec<u8> {
    let len_bytes = len.to_be_bytes();
    let array =
        [b"\x93\x91\xcd", &len_bytes[..], b"\xa4", type_name, b"\xc5", &len_bytes, &vec![1; len.into()]].concat();
    [b"\x81\xa1w\xc8", &(array.len() as u16).to_be_bytes()[..], b"\x01", &array].concat()
}

#[test]
fn opening_reads_no_array() {
    let (checkpoint, probe) = Probe::open(one_array(b"int8", 60_000));
    assert!(probe.take_count() < 2000);
    assert_eq!(checkpoint.tensor("w").unwrap().read().unwrap().as_bytes(), [1; 60_000]);
}

#[test]
fn each_fault_is_named() {
    assert_says(Checkpoint::from_bytes(one_array(b"int4", 2)).unwrap().read_all(), "int4");
    assert_says(Checkpoint::from_bytes([one_array(b"int8", 2), vec![0]].concat()), "other bytes follow");
    assert_says(Checkpoint::from_bytes(b"\x81\xa4name\x01"), "MessagePack data without Flax's arrays");
    assert_says(Checkpoint::from_bytes(b"\x81\xa1w\xafPLACEHOLDER://w"), "Orbax");
    assert_says(Checkpoint::from_bytes([&b"\x81\xa1w"[..], &[0x91; 500]].concat()), "nesting");
}
