//! GGUF files. The conformance tests compare their values with the `gguf` package's.

use std::fs;

use tensorkeep::{Checkpoint, Convention, ErrorKind, Format, Limits, OpenOptions, Rules, Value};

use crate::support::{
    Probe, assert_says,
    fixtures::{self, fingerprints},
    folder,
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
fn the_newest_types_have_their_names_and_sizes() {
    let file = |kind: u32, data: &[u8]| {
        let counts = [1u64, 0, 1].map(u64::to_le_bytes).concat();
        let mut bytes =
            [&b"GGUF\x03\0\0\0"[..], &counts, b"w\x01\0\0\0", &64u64.to_le_bytes(), &kind.to_le_bytes(), &[0; 8]]
                .concat();
        bytes.resize(64, 0);
        Checkpoint::from_bytes([&bytes, data].concat())
    };
    assert_eq!(file(42, &[0; 18]).unwrap().tensor("w").unwrap().encoding().unwrap().name(), "Q2_0");
    assert_says(file(42, &[0; 17]), "truncated");
    let float8 = file(43, &[0x38; 64]).unwrap().apply(&Rules::new().cast(tensorkeep::DType::F32)).unwrap();
    assert_eq!(float8.tensor("w").unwrap().read().unwrap().as_slice::<f32>().unwrap(), [1.0; 64]);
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
    for (start, end) in [(0, 1), (5, 9), (31, 33), (17, 64), (100, 512)] {
        let mut wide_enough = checkpoint.clone();
        wide_enough.retain(|tensor| tensor.shape()[1] >= end);
        let sliced = wide_enough.apply(&Rules::new().slice("*", 1, start..end)).unwrap();
        for (whole, part) in wide_enough.tensors().iter().zip(sliced.tensors()) {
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
fn an_unknown_type_costs_only_its_tensor() {
    let whole = fixtures::open("gguf/metadata.gguf");
    for (unknown, type_at, other) in [("Q4_0", 20, "F32"), ("F32", 12, "Q4_0")] {
        let checkpoint = Checkpoint::from_bytes(patched(unknown, type_at, &[250])).unwrap();
        let tensor = checkpoint.tensor(unknown).unwrap();
        assert_eq!(tensor.shape(), whole.tensor(unknown).unwrap().shape());
        assert_says(tensor.read(), "GGUF type 250");
        assert_says(checkpoint.to_bytes(Format::Safetensors), "GGUF type 250");
        assert_eq!(checkpoint.tensor(other).unwrap().read().unwrap(), whole.tensor(other).unwrap().read().unwrap());
    }
}

fn part(number: u32) -> String {
    format!("model-{number:05}-of-00003.gguf")
}

#[test]
fn a_split_model_opens_whole_from_its_folder() {
    let whole = fixtures::open("gguf/split");
    assert_eq!((whole.format(), whole.tensors().len(), whole.warnings()), (Some(Format::Gguf), 3, &[][..]));
    assert_eq!(whole.values(), &Value::Map(vec![("general.architecture".into(), Value::Text("llama".into()))]));
}

#[test]
fn a_missing_part_is_named() {
    for number in 1..=3 {
        let folder = folder::copy("gguf/split");
        fs::remove_file(folder.path().join(part(number))).unwrap();
        assert_says(Checkpoint::open(&folder), &format!("`{}` is missing", part(number)));
    }
}

#[test]
fn a_part_that_does_not_belong_is_refused() {
    let second = fixtures::bytes(&format!("gguf/split/{}", part(2)));
    let mut of_a_larger_model = fixtures::bytes(&format!("gguf/split/{}", part(3)));
    let key = b"split.tensors.count";
    let key_at = of_a_larger_model.windows(key.len()).position(|window| window == key).unwrap();
    of_a_larger_model[key_at + key.len() + 4] += 1;
    for (third, words) in [
        (second, "says that it is part 2 of 3"),
        (of_a_larger_model, "parts of different models"),
        (fixtures::bytes("gguf/plain.gguf"), "has no `split.no`"),
    ] {
        let folder = folder::copy("gguf/split");
        fs::write(folder.path().join(part(3)), third).unwrap();
        assert_says(Checkpoint::open(&folder), words);
    }
}

#[test]
fn a_small_model_beside_a_split_one_is_not_taken_for_it() {
    let folder = folder::copy("gguf/split");
    let (other, merged) = (folder.path().join("mmproj.gguf"), folder.path().join("model.gguf"));
    fs::write(&other, fixtures::bytes("gguf/plain.gguf")).unwrap();
    let error = Checkpoint::open(&folder).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::SeveralCheckpoints { names, .. } if *names == [&part(1), "mmproj.gguf"]));

    fs::rename(other, merged).unwrap();
    assert_eq!(fingerprints(&Checkpoint::open(&folder).unwrap()), fixtures::all()["gguf/plain.gguf"]);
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
