//! GGUF files. The conformance tests compare their values with the `gguf` package's.

use tensorkeep::{Checkpoint, Convention, Format, Limits, OpenOptions, Rules, Value};

use crate::support::{
    Probe, assert_says,
    fixtures::{self, fingerprints},
};

/// `metadata.gguf`, with `bytes` written at `distance` past the end of the first `marker`.
fn patched(marker: &str, distance: usize, bytes: &[u8]) -> Vec<u8> {
    let mut file = fixtures::bytes("gguf/metadata.gguf");
    let at = file.windows(marker.len()).position(|window| window == marker.as_bytes()).unwrap();
    file[at + marker.len() + distance..][..bytes.len()].copy_from_slice(bytes);
    file
}

/// A file without tensors or padding, whose one value is `depth` arrays inside each other.
fn nested_arrays(depth: usize) -> Vec<u8> {
    let array_of = |len: u64| [&9u32.to_le_bytes()[..], &len.to_le_bytes()].concat();
    let counts = [0u64, 1, 1].map(u64::to_le_bytes).concat();
    [&b"GGUF\x03\0\0\0"[..], &counts, b"k\x09\0\0\0", &array_of(1).repeat(depth - 1), &array_of(0)].concat()
}

#[test]
fn metadata_keeps_its_types() {
    let checkpoint = fixtures::open("gguf/metadata.gguf");
    assert_eq!((checkpoint.format(), checkpoint.convention()), (Some(Format::Gguf), Some(Convention::PyTorch)));
    let value = |path: &str| checkpoint.value(path).unwrap().clone();
    for bits in [8, 16, 32, 64] {
        assert_eq!(value(&format!("u{bits}")), Value::Int((1 << bits) - 1));
        assert_eq!(value(&format!("i{bits}")), Value::Int(-1 << (bits - 1)));
    }
    assert_eq!(["f32", "f64", "bool"].map(value), [Value::Float(0.25), Value::Float(0.1), Value::Bool(true)]);
    let tokens = vec![Value::Text("größe".into()), Value::Text("层".into()), Value::Bytes(vec![0xe5])];
    assert_eq!(value("tokenizer.ggml.tokens"), Value::List(tokens));
    assert_eq!(value("nested").deserialize::<Vec<Vec<u8>>>().unwrap(), [vec![1, 2], vec![3]]);
}

#[test]
fn version_2_reads_as_version_3() {
    let older = Checkpoint::from_bytes(patched("GGUF", 0, &[2])).unwrap();
    assert_eq!(fingerprints(&older), fixtures::all()["gguf/metadata.gguf"]);
}

#[test]
fn a_slice_may_start_and_end_inside_a_block() {
    let checkpoint = fixtures::open("gguf/decoded.gguf");
    for (start, end) in [(0, 1), (5, 9), (31, 33), (17, 64)] {
        let sliced = checkpoint.apply(&Rules::new().slice("*", 1, start..end)).unwrap();
        for (whole, part) in checkpoint.tensors().iter().zip(sliced.tensors()) {
            let values = whole.read().unwrap();
            let rows = values.as_bytes().chunks(4 * whole.shape()[1]);
            let expected: Vec<u8> = rows.flat_map(|row| &row[4 * start..4 * end]).copied().collect();
            assert_eq!(part.read().unwrap().as_bytes(), expected, "{} {start}..{end}", whole.name());
        }
    }
}

#[test]
fn a_row_reads_only_its_own_blocks() {
    let (checkpoint, probe) = Probe::open(fixtures::bytes("gguf/decoded.gguf"));
    let rows = checkpoint.apply(&Rules::new().slice("*", 0, 1..2)).unwrap();
    probe.take_count();
    rows.tensor("Q4_K").unwrap().read().unwrap();
    assert_eq!(probe.take_count(), 2 * 144);
}

#[test]
fn other_block_types_are_listed_and_named_when_read() {
    let checkpoint = fixtures::open("gguf/listed.gguf");
    let mut sizes = Vec::new();
    for tensor in checkpoint.tensors() {
        let encoding = tensor.encoding().unwrap();
        assert_says(tensor.read(), &format!("encoding {} can't be decoded", tensor.name()));
        assert_eq!(encoding.parts()[0].read().unwrap().as_bytes().len() as u64, encoding.stored_bytes());
        sizes.push(encoding.stored_bytes());
    }
    assert_eq!(sizes, checkpoint.value("stored_bytes").unwrap().deserialize::<Vec<u64>>().unwrap());
}

#[test]
fn each_fault_is_named() {
    let whole = fixtures::bytes("gguf/metadata.gguf");
    for (file, words) in [
        (patched("GGUF", 0, &3u32.to_be_bytes()), "big-endian"),
        (patched("GGUF", 0, &[1]), "GGUF version 1"),
        (patched("general.alignment", 4, &[0; 4]), "`general.alignment` is not a positive"),
        (patched("bool", 0, &[13]), "unknown type 13"),
        (patched("nested", 8, &[0xff; 8]), "truncated"),
        (patched("Q4_0", 0, &[65]), "65 axes"),
        (patched("Q4_0", 4, &[33]), "not whole Q4_0 blocks"),
        (patched("Q4_0", 12, &[0xff; 8]), "impossibly large"),
        (patched("Q4_0", 20, &[99]), "tensor `Q4_0`: its GGUF type number 99 is unknown"),
        (patched("F32", 16, &[0; 8]), "overlap"),
        (whole[..whole.len() - 30].into(), "truncated: 30 bytes are missing"),
        (whole[..100].into(), "its index is incomplete"),
    ] {
        assert_says(Checkpoint::from_bytes(file), words);
    }
}

#[test]
fn metadata_stays_within_the_limits() {
    assert!(Checkpoint::from_bytes(nested_arrays(99)).unwrap().tensors().is_empty());
    assert_says(Checkpoint::from_bytes(nested_arrays(100_000)), "limit `nesting`");
    let mut limits = Limits::default();
    limits.index_bytes = 2000;
    assert_says(OpenOptions::new().limits(limits).open_bytes(nested_arrays(99)), "limit `index_bytes`");
}

#[test]
fn every_cut_is_refused_and_no_changed_bit_panics() {
    let read = |file: Vec<u8>| Checkpoint::from_bytes(file)?.read_all();
    let file = fixtures::bytes("gguf/metadata.gguf");
    for at in 0..file.len() {
        assert!(read(file[..at].into()).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut changed = file.clone();
            changed[at] ^= 1 << bit;
            drop(read(changed));
        }
    }
}
