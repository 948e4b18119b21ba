//! HDF5 files. The conformance tests compare their values with h5py's.

use tensorkeep::{Checkpoint, Limits, OpenOptions, Rules, Value, adapter::Orientation};

use crate::support::{Probe, assert_says, fixtures, layouts};

const STRUCTURES: [&str; 2] = ["earliest", "latest"];

/// A fixture with one bit changed, `distance` bytes into the first `marker`.
fn flipped(name: &str, marker: &[u8], distance: usize) -> Vec<u8> {
    let mut bytes = fixtures::bytes(name);
    let start = bytes.windows(marker.len()).position(|window| window == marker).unwrap();
    bytes[start + distance] ^= 1;
    bytes
}

#[test]
fn attributes_and_text_are_values_and_hard_links_are_ties() {
    for structures in STRUCTURES {
        let checkpoint = fixtures::open(&format!("hdf5/plain_{structures}.h5"));
        let text = |text: &str| Value::Text(text.into());
        for (path, expected) in [
            ("name", text("tiny")),
            ("note", text(&"long ".repeat(1000))),
            ("rate", Value::Float(0.5)),
            ("frozen", Value::Bool(true)),
            ("layers.1", Value::List(vec![Value::Int(3), Value::Int(4)])),
            ("types.a9", Value::Int(9)),
            ("compact@unit", text("volt")),
            ("labels", Value::List(vec![text("cat"), text("größe"), text("")])),
            ("fixed", Value::List(vec![text("ab"), text("c")])),
            ("soft", text("/compact")),
            ("nothing", Value::Null),
        ] {
            assert_eq!(checkpoint.value(path).unwrap(), &expected, "{path} in {structures}");
        }
        assert_eq!(checkpoint.ties(), [["compact", "tied"]]);

        let chunked = fixtures::open(&format!("hdf5/chunked_{structures}.h5"));
        assert_eq!(chunked.value("text").unwrap().deserialize::<Vec<String>>().unwrap(), ["a", "bc", "def"]);
    }
}

#[test]
fn a_slice_reads_only_the_chunks_that_it_touches() {
    let (checkpoint, probe) = Probe::open(fixtures::bytes("hdf5/chunked_latest.h5"));
    let rules = Rules::new().keep("checked").slice("*", 0, 1..3).slice("*", 1, 4..5);
    probe.take_count();
    let column = checkpoint.apply(&rules).unwrap().tensors()[0].read().unwrap();
    assert_eq!(column.into_vec::<f32>().unwrap(), [11.0, 18.0]);
    let chunk_with_checksum = 2 * 3 * 4 + 4;
    assert_eq!(probe.take_count(), 2 * chunk_with_checksum);
}

#[test]
fn the_kernels_of_keras_are_in_out_and_other_matrices_are_unknown() {
    for (file, name, expected) in [
        ("model.weights.h5", "layers.dense.vars.0", Some(Orientation::InOut)),
        ("bfloat16.keras", "layers.dense.vars.0", Some(Orientation::InOut)),
        ("legacy.h5", "model_weights.fc.sequential.fc.kernel", Some(Orientation::InOut)),
        ("model.weights.h5", "layers.embedding.vars.0", None),
        ("plain_latest.h5", "compact", None),
    ] {
        assert_eq!(layouts::of_square(&fixtures::open(&format!("hdf5/{file}")), name), expected, "{file}: {name}");
    }
}

#[test]
fn what_is_only_listed_is_named_when_read() {
    let checkpoint = fixtures::open("hdf5/listed.h5");
    for (name, words) in [("records", "HDF5 compound"), ("scaled", "scale-offset"), ("elsewhere", "`other.h5`")] {
        assert_says(checkpoint.tensor(name).unwrap().read(), words);
    }
}

#[test]
fn damage_is_named() {
    let name = "hdf5/chunked_latest.h5";
    for marker in [b"OHDR", b"FADB", b"EAIB", b"BTLF"] {
        assert_says(Checkpoint::from_bytes(flipped(name, marker, 15)), "damaged");
    }
    let whole = fixtures::bytes(name);
    assert_says(Checkpoint::from_bytes(whole[..whole.len() - 9].to_vec()), "9 bytes are missing");

    // The last chunk of each dataset holds 34 and then zeros. In the one with a checksum, that follows.
    let mut bytes = whole;
    let last_chunk = [&34f32.to_le_bytes()[..], &[0; 20]].concat();
    for start in 0..bytes.len() {
        if bytes[start..].starts_with(&last_chunk) {
            bytes[start] ^= 1;
        }
    }
    let read = |options: OpenOptions| options.open_bytes(bytes.clone())?.tensor("checked")?.read();
    assert_says(read(OpenOptions::new()), "doesn't match its checksum");
    assert!(read(OpenOptions::new().checksums(false)).is_ok());
}

#[test]
fn chunks_count_towards_the_limits() {
    let open = |name, limits| OpenOptions::new().limits(limits).open(fixtures::path(name));
    let (mut small_index, mut little_unpacked) = (Limits::default(), Limits::default());
    (small_index.index_bytes, little_unpacked.decompressed_bytes) = (200_000, 1000);
    assert_says(open("hdf5/many_latest.h5", small_index), "index_bytes");
    assert_says(open("hdf5/chunked_latest.h5", little_unpacked), "decompressed_bytes");
}

#[test]
fn values_that_cannot_be_read_are_not_called_the_same() {
    let [first, second] = ["hdf5/listed.h5"; 2].map(fixtures::open);
    let diff = first.diff(&second, tensorkeep::Tolerance::default()).unwrap();
    let different: Vec<_> = diff.different.iter().map(|one| one.first.as_ref().unwrap().name()).collect();
    assert_eq!(different, ["elsewhere", "scaled"]);
}
