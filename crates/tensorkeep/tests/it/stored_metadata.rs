//! Our own metadata is a stored format. A file of each version is kept, never remade, and must always open.

use tensorkeep::{Checkpoint, Convention, ParamId, Rules, Tensor, Value};

use crate::support::{WRITABLE, assert_says, fixtures, floats, round_trip, safetensors_file};

/// Everything that version 1 can carry.
fn version_1() -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    let shared = Tensor::from(floats(&[1.0, 2.0])).with_id(ParamId::from(u64::MAX));
    checkpoint.insert("embed", shared.clone()).unwrap();
    checkpoint.insert("head", shared).unwrap();
    checkpoint.insert("bias", floats(&[3.0])).unwrap();
    checkpoint.set_convention(Convention::Burn);
    checkpoint.metadata_mut().insert("licence".into(), "MIT".into());
    let values = [
        ("epoch", Value::Int(3)),
        ("huge", Value::Int(1 << 100)),
        ("best", Value::Float(f64::NEG_INFINITY)),
        ("list", Value::List(vec![Value::Null, Value::Bool(true), Value::Float(1.0)])),
        ("$bytes", Value::Bytes(vec![0, 255])),
        ("args", Value::Object { class: "a.B".into(), content: Value::Text("größe".into()).into() }),
    ];
    *checkpoint.values_mut() = Value::Map(values.map(|(key, value)| (key.into(), value)).into());
    checkpoint
}

#[track_caller]
fn assert_same(actual: &Checkpoint, expected: &Checkpoint) {
    let ids = |checkpoint: &Checkpoint| checkpoint.tensors().iter().map(Tensor::id).collect::<Vec<_>>();
    assert_eq!(actual.read_all().unwrap(), expected.read_all().unwrap());
    assert_eq!((ids(actual), actual.ties()), (ids(expected), expected.ties()));
    assert_eq!((actual.values(), actual.metadata()), (expected.values(), expected.metadata()));
    assert_eq!(actual.convention(), expected.convention());
}

#[test]
fn stored_files_of_version_1_open() {
    for name in ["version_1.safetensors", "version_1.bpk", "shards_unsealed", "shards_sealed_version_1"] {
        assert_same(&fixtures::open(&format!("tensorkeep/{name}")), &version_1());
    }
}

#[test]
fn a_stored_file_of_version_2_knows_which_way_round_its_matrices_are() {
    // It is PyTorch's `turned`, transposed, and `stated`, which a rule said to be [in, out].
    let stored = fixtures::open("tensorkeep/version_2.safetensors");
    assert_eq!(stored.convention(), None);
    let back = stored.apply(&Rules::new().transpose("turned").drop("stated")).unwrap();
    assert_eq!(back.tensor("turned").unwrap().read().unwrap().into_vec::<f32>().unwrap(), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(stored.apply(&Rules::new().drop("turned")).unwrap().convention(), Some(Convention::Burn));
}

#[test]
fn the_current_version_carries_as_much() {
    for format in WRITABLE {
        assert_same(&round_trip(&version_1(), format), &version_1());
    }
}

#[test]
fn a_later_version_is_refused() {
    let file = safetensors_file(r#"{"__metadata__":{"tensorkeep":"{\"version\":99}"}}"#, &[]);
    assert_says(Checkpoint::from_bytes(file), "needs a newer tensorkeep");
}
