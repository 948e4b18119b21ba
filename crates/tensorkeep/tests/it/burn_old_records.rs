//! The MessagePack and JSON records of Burn up to 0.21. The conformance tests check their tensors' values.

use tensorkeep::{Checkpoint, Convention, ErrorKind, Format, Limits, OpenOptions, Rules, Value};

use crate::support::{Probe, assert_says, fixtures, round_trip};

const WEIGHT_ID: u64 = 0xfedc_ba98_7654_3210;

fn both(name: &str) -> [String; 2] {
    ["mpk", "json"].map(|suffix| format!("burn_records/{name}.{suffix}"))
}

fn json(item: &str) -> String {
    format!(r#"{{"metadata":{{"float":"f32","int":"i32"}},"item":{item}}}"#)
}

#[test]
fn ids_and_ties_reach_a_burnpack() {
    for name in both("model") {
        let record = fixtures::open(&name);
        assert_eq!((record.format(), record.convention()), (Some(Format::BurnRecord), Some(Convention::Burn)));
        let converted = round_trip(&record, Format::Burnpack);
        let ids: Vec<_> = converted.tensors().iter().map(|tensor| tensor.id().map(u64::from)).collect();
        assert_eq!(ids, [Some(WEIGHT_ID), Some(WEIGHT_ID), Some(0x0605_0403_0201), None, Some(1)]);
        assert_eq!(converted.ties(), [["layers.0.weight", "head.Tied"]]);
    }
}

#[test]
fn an_optimizer_takes_the_newer_layout() {
    for name in both("adam") {
        let converted = round_trip(&fixtures::open(&name), Format::Burnpack);
        assert!(converted.tensors().iter().all(|tensor| tensor.id() == Some(WEIGHT_ID.into())));
        assert!(converted.ties().is_empty());
        assert_eq!(converted.value(&format!("{WEIGHT_ID}.__rank")).unwrap(), &Value::Int(2));
        assert_eq!(converted.value(&format!("{WEIGHT_ID}.momentum.time")).unwrap(), &Value::Int(3));
    }
}

#[test]
fn opening_steps_over_the_data() {
    let mut file = b"\x82\xa8metadata\x85\xa5float\xa3f32\xa3int\xa3i32\xa6format\xa0\xa7version\xa0\xa8settings\xa0\
        \xa4item\x83\xa5dtype\xa2U8\xa5shape\x91\xce\0\x10\0\0\xa5bytes\xc6\0\x10\0\0"
        .to_vec();
    file.resize(file.len() + (1 << 20), 7);
    let (record, probe) = Probe::open(file);
    assert!(probe.take_count() < 4096);
    assert_eq!(record.tensor("tensor").unwrap().read().unwrap().as_bytes(), vec![7; 1 << 20]);
}

#[test]
fn a_long_list_of_numbers_is_no_part_of_the_index_and_reads_from_anywhere() {
    let values: Vec<f32> = (0..5120u16).map(|index| f32::from(index) / 3.0).collect();
    let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let mut limits = Limits::default();
    limits.index_bytes = 4096;
    for data in [format!(r#""value":{values:?}"#), format!(r#""bytes":{bytes:?},"dtype":"F32""#)] {
        let file = json(&format!(r#"{{{data},"shape":[5120]}}"#));
        let record = OpenOptions::new().limits(limits).open_bytes(file).unwrap();
        for range in [0..5120, 1023..1025, 2048..3000, 5119..5120] {
            let part = record.apply(&Rules::new().slice("tensor", 0, range.clone())).unwrap();
            assert_eq!(part.tensor("tensor").unwrap().read().unwrap().into_vec::<f32>().unwrap(), values[range]);
        }
    }
}

#[test]
fn limits_hold() {
    let open = |change: fn(&mut Limits)| {
        let mut limits = Limits::default();
        change(&mut limits);
        OpenOptions::new().limits(limits).open(fixtures::path("burn_records/model.mpk"))
    };
    assert_says(open(|limits| limits.tensors = 4), "tensors");
    assert_says(open(|limits| limits.index_bytes = 1000), "index_bytes");
    assert_says(open(|limits| limits.nesting = 3), "nesting");
    assert_says(Checkpoint::from_bytes(json(&"[".repeat(100_000))), "nesting");
}

#[test]
fn damage_is_named() {
    let read = |item| Checkpoint::from_bytes(json(item))?.read_all();
    assert_says(read(r#"{"w":{"bytes":[1],"shape":[2],"dtype":"U8"}}"#), "U8 [2] needs 2 bytes");
    assert_says(read(r#"{"w":{"bytes":[256],"shape":[1],"dtype":"U8"}}"#), "list of U8 values holds something else");
    assert_says(read(r#"{"w":{"id":"a","param":{}}}"#), "this parameter holds no tensor");
    assert_says(read("[1 2]"), "lacks `,`");
}

#[test]
fn every_cut_is_a_truncation_and_no_changed_byte_panics() {
    for name in ["model", "untyped", "quantized"].into_iter().flat_map(both) {
        let file = fixtures::bytes(&name);
        for at in 32..file.len() {
            let error = Checkpoint::from_bytes(file[..at].to_vec()).unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::Truncated { .. }), "{name} cut at {at}: {error}");
            let mut changed = file.clone();
            changed[at] ^= 1 << (at % 8);
            drop(Checkpoint::from_bytes(changed).and_then(|record| record.read_all()));
        }
    }
}

#[test]
fn bincode_is_refused_with_a_way_out() {
    let file = b"\x03f32\x03i32\x28burn_core::record::file::BinFileRecorder\x060.20.1";
    assert_says(Checkpoint::from_bytes(file), "NamedMpkFileRecorder");
}

#[test]
fn an_untyped_parameter_that_may_be_integers_is_not_read_as_half_floats() {
    let parameter = |values: [u16; 2]| serde_json::json!({"id": "", "param": {"value": values, "shape": [2]}});
    let item = serde_json::json!({"positions": parameter([0, 511]), "gamma": parameter([0x3c00, 1])});
    let text = format!(r#"{{"metadata":{{"float":"half::binary16::f16","int":"i16"}},"item":{item}}}"#);
    let checkpoint = Checkpoint::from_bytes(text.into_bytes()).unwrap();
    assert_says(checkpoint.tensor("positions").unwrap().read(), "integers or half floats");
    assert_eq!(checkpoint.tensor("gamma").unwrap().read().unwrap().as_bytes(), [0, 0x3c, 1, 0]);
}
