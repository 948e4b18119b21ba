//! Small files that would take much memory or time: they are refused, or the work stays in step with their size.

use std::fs;

use serde_json::json;
use tensorkeep::{Allow, Checkpoint, Format, Limits, OpenOptions, Value};

use crate::support::{
    Probe, assert_says, floats, npy_file, round_trip_with_values, safetensors_file,
    torch::{self, Object, byte_tensor, call, dict, global, int, storage, tensor, text, tuple},
};

const BUDGET: u64 = 1 << 20;

fn within_budget() -> OpenOptions {
    let mut limits = Limits::default();
    limits.index_bytes = BUDGET;
    OpenOptions::new().limits(limits)
}

/// The file is well within the budget as stored, and sound, but passes it once parsed.
#[track_caller]
fn assert_over_budget(file: Vec<u8>) {
    assert!(file.len() as u64 <= BUDGET / 2);
    Checkpoint::from_bytes(file.clone()).unwrap();
    assert_says(within_budget().open_bytes(file), "limit `index_bytes`");
}

/// A safetensors file of one tensor, `w`, with our metadata.
fn carrying(carried: serde_json::Value, len: usize) -> Vec<u8> {
    let w = json!({"dtype": "U8", "shape": [len], "data_offsets": [0, len]});
    let header = json!({"__metadata__": {"tensorkeep": carried.to_string()}, "w": w});
    safetensors_file(&header.to_string(), &vec![0; len])
}

/// A list that holds one object `count` times.
fn repeated(object: &[u8], count: usize) -> Object {
    [b"](", object, &b"2".repeat(count - 1), b"e"].concat()
}

/// `count` views of `len` bytes each, end to end in one storage, named by their places and listed from the last.
fn views_backwards(count: usize, len: usize) -> Object {
    let names: Vec<_> = (0..count).map(|index| index.to_string()).collect();
    let view = |index: usize| (&*names[index], tensor(storage("Byte", count * len), index * len, &[len], &[1]));
    dict(&(0..count).rev().map(view).collect::<Vec<_>>())
}

/// Bytes that deflate can't shrink much, so that the packed bytes that are read show the work that is done.
fn noise(len: usize) -> Vec<u8> {
    let states = std::iter::successors(Some(1u64), |state| Some(state.wrapping_mul(6364136223846793005) + 1));
    states.take(len).map(|state| (state >> 56) as u8).collect()
}

#[test]
fn values_count_as_parsed_in_every_format_that_carries_them() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.insert("w", floats(&[1.0])).unwrap();
    *checkpoint.values_mut() = Value::List(vec![Value::List(vec![Value::Int(0)]); 50_000]);
    for format in [Format::Safetensors, Format::Burnpack, Format::PyTorchZip] {
        assert_over_budget(checkpoint.to_bytes(format).unwrap());
    }
}

#[test]
fn text_metadata_and_ties_count_as_parsed() {
    let mut checkpoint = Checkpoint::new().allow(Allow::Empty);
    checkpoint.metadata_mut().extend((0..20_000).map(|key| (key.to_string(), "x".into())));
    for format in [Format::Safetensors, Format::Burnpack, Format::PyTorchZip] {
        assert_over_budget(checkpoint.to_bytes(format).unwrap());
    }
    assert_over_budget(carrying(json!({"version": 1, "ties": vec![["w"]; 20_000]}), 1));
}

#[test]
fn the_descriptions_of_tensors_count() {
    let mut checkpoint = Checkpoint::new();
    (0..4000).for_each(|name| checkpoint.insert(&name.to_string(), floats(&[])).unwrap());
    for format in [Format::Safetensors, Format::Burnpack] {
        assert_over_budget(checkpoint.to_bytes(format).unwrap());
    }
}

#[test]
fn aliases_count_as_tensors_do() {
    let aliases = |count| {
        let names: serde_json::Map<_, _> = (0..count).map(|name: usize| (name.to_string(), "w".into())).collect();
        carrying(json!({"version": 1, "aliases": names}), 1 << 16)
    };
    assert_over_budget(aliases(4000));
    let mut limits = Limits::default();
    (limits.tensors, limits.expanded_bytes) = (100, 1 << 20);
    let open = |count| OpenOptions::new().limits(limits).open_bytes(aliases(count));
    assert_eq!(open(20).unwrap().tensors().len(), 21);
    assert_says(open(99), "limit `expanded_bytes`");
    assert_says(open(100), "limit `tensors`");
}

#[cfg(feature = "numpy")]
#[test]
fn numpy_text_counts_as_parsed() {
    let header = "{'descr': '<U1', 'fortran_order': False, 'shape': (50000,)}";
    assert_over_budget(npy_file(header, &b"a\0\0\0".repeat(50_000)));
}

#[cfg(feature = "numpy")]
#[test]
fn the_members_of_an_archive_share_one_budget() {
    let header = "{'descr': '|O', 'fortran_order': False, 'shape': ()}";
    let member = npy_file(header, &torch::pickle(&repeated(&int(1), 4000)));
    within_budget().open_bytes(torch::zip(&[("a.npy", &member)], true)).unwrap();
    let names: Vec<_> = (0..8).map(|name| format!("{name}.npy")).collect();
    assert_over_budget(torch::zip(&names.iter().map(|name| (&**name, &member[..])).collect::<Vec<_>>(), true));
}

#[test]
fn the_files_of_a_folder_share_one_budget_and_each_opening_has_its_own() {
    let (folder, options) = (tempfile::tempdir().unwrap(), within_budget());
    let mut weight_map = serde_json::Map::new();
    for shard in 0..8 {
        let (name, file) = (format!("w{shard}"), format!("{shard}.bin"));
        let content = dict(&[(&name, byte_tensor(1)), ("history", repeated(&int(1), 4000))]);
        fs::write(folder.path().join(&file), torch::zip_file(&content, &[0])).unwrap();
        options.open(folder.path().join(&file)).unwrap();
        weight_map.insert(name, file.into());
    }
    fs::write(folder.path().join("model.bin.index.json"), json!({"weight_map": weight_map}).to_string()).unwrap();
    assert_eq!(Checkpoint::open(&folder).unwrap().tensors().len(), 8);
    assert_says(options.open(&folder), "limit `index_bytes`");
}

#[test]
fn work_that_leaves_nothing_behind_counts_too() {
    // A dict with attribute access, whose many attributes all repeat its one key and so are left out.
    let attributes = [&b"}("[..], &text("a"), &b"2".repeat(3999), b"u"].concat();
    let doubled = [dict(&[("a", int(1))]), attributes, b"b".into()].concat();
    assert_over_budget(torch::pickle(&repeated(&doubled, 50)));

    let path = call("pathlib.PosixPath", &[[text(""), b"2".repeat(2000)].concat()]);
    assert_over_budget(torch::pickle(&repeated(&path, 50)));

    let long_integer = [&b"\x8b"[..], &1000u32.to_le_bytes(), &[1; 1000]].concat();
    assert_over_budget(torch::pickle(&tuple(&vec![long_integer; 2])));
}

#[test]
fn only_stored_bytes_can_be_a_storage_or_a_part() {
    let quantized = |storage: Object, scale: Object| {
        let (one, scheme) = (tuple(&[int(1)]), tuple(&[global("torch.per_tensor_affine"), scale, int(0)]));
        call("torch._utils._rebuild_qtensor", &[storage, int(0), one.clone(), one, scheme])
    };
    let open = |root: Object| Checkpoint::from_bytes(torch::zip_file(&root, &[3]));
    let plain = quantized(storage("QUInt8", 1), int(2));
    assert_eq!(open(plain.clone()).unwrap().tensors()[0].read().unwrap().to_vec::<f32>().unwrap(), [6.0]);
    assert_says(open(quantized(storage("QUInt8", 1), plain.clone())), "is itself sparse or quantized");
    assert_says(open(quantized(plain.clone(), int(2))), "are inconsistent");
    assert_says(open(tensor(plain.clone(), 0, &[1], &[1])), "are inconsistent");
    assert_eq!(open(repeated(&plain, 2)).unwrap().ties(), [["0", "1"]]);
}

#[test]
fn a_long_key_above_many_values_is_not_copied_for_each() {
    let root = dict(&[(&"k".repeat(1 << 20), repeated(&int(1), 100_000))]);
    let checkpoint = Checkpoint::from_bytes(torch::pickle(&root)).unwrap();
    assert_says(checkpoint.value("epoch"), "nothing is named");
    assert_eq!(round_trip_with_values(&checkpoint, Format::Safetensors).values(), checkpoint.values());
}

#[test]
fn a_damaged_shared_storage_is_read_once() {
    let (count, len) = (200, 4096);
    let mut file = torch::zip_file(&views_backwards(count, len), &noise(count * len));
    let middle = file.len() / 2;
    file[middle] ^= 1;
    let (checkpoint, probe) = Probe::open(file);
    probe.take_count();
    let damaged = checkpoint.verify().unwrap().damaged;
    assert!(probe.take_count() < count * len + 4096);
    assert_eq!(damaged.len(), count);
    assert!(damaged.iter().all(|damage| damage.error.tensor() == Some(&damage.name)));
}

#[test]
fn deflated_data_out_of_order_is_unpacked_a_few_times_at_most() {
    let (count, len) = (200, 8192);
    let data = noise(count * len);
    let (checkpoint, probe) = Probe::open(torch::deflated_file(&views_backwards(count, len), &data));
    for tensor in checkpoint.tensors() {
        let start = tensor.name().parse::<usize>().unwrap() * len;
        assert!(tensor.read().unwrap().as_bytes() == &data[start..start + len]);
    }
    assert!(probe.take_count() < 6 * data.len());
}

#[test]
fn a_broken_deflate_stream_is_not_unpacked_again_for_each_tensor() {
    let (count, len) = (200, 8192);
    let data: Vec<_> = noise(count * len).into_iter().map(|byte| byte & 15).collect();
    let mut file = torch::deflated_file(&views_backwards(count, len), &data);
    let (middle, file_len) = (file.len() / 2, file.len());
    file[middle..middle + (100 << 10)].fill(0xff);
    let (checkpoint, probe) = Probe::open(file);
    let reads: Vec<_> = checkpoint.tensors().iter().map(|tensor| tensor.read()).collect();
    assert!(probe.take_count() < 6 * file_len);
    assert!(reads[0].as_ref().is_err_and(|error| error.is_damage()));
    assert!(reads[count - 1].as_ref().unwrap().as_bytes() == &data[..len]);
}
