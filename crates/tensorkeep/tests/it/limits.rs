//! Each limit is named in its refusal, and can be raised.

use tensorkeep::{Checkpoint, Limits, OpenOptions};

use crate::support::{
    WRITABLE, assert_says, fixtures, round_trip_with_values, safetensors_file,
    torch::{self, Object, byte_tensor, int, storage, tensor},
};

/// The field `name` of the limits refuses `file` at `low`, and admits it at `high`.
macro_rules! assert_limited {
    ($file:expr, $name:ident, $low:expr, $high:expr) => {
        let open = |limit| {
            let mut limits = Limits::default();
            limits.$name = limit;
            OpenOptions::new().limits(limits).open_bytes($file.clone())
        };
        assert_says(open($low), concat!("raise `Limits::", stringify!($name), "`"));
        open($high).unwrap()
    };
}

const EACH_FORMAT: [&str; 6] = [
    "torch_zip/state_dict.pt",
    "torch_legacy/state_dict.pth",
    "torch_tar/state_dict.pth",
    "plain_pickle/tensors_protocol_4.pkl",
    "tensorkeep/version_1.safetensors",
    "tensorkeep/version_1.bpk",
];

/// A number inside `depth` tuples.
fn nested(depth: usize) -> Object {
    [int(1), b"\x85".repeat(depth)].concat()
}

/// A pair that holds one pair twice, and so on: 2 to the power of `depth` paths.
fn doubling(depth: usize) -> Object {
    [int(1), b"2\x86".repeat(depth)].concat()
}

#[test]
fn index_size_and_tensor_count() {
    for name in EACH_FORMAT {
        let count = fixtures::open(name).tensors().len() as u64;
        assert_limited!(fixtures::bytes(name), index_bytes, 100, 1 << 20);
        assert_limited!(fixtures::bytes(name), tensors, count - 1, count);
    }
}

#[test]
fn decompression() {
    let file = torch::deflated_file(&byte_tensor(1 << 20), &vec![0; 1 << 20]);
    assert_limited!(file, decompressed_bytes, 1 << 19, 1 << 21);
}

#[test]
fn expansion_through_stride_0() {
    let file = torch::zip_file(&tensor(storage("Byte", 1), 0, &[1 << 20, 1 << 20], &[0, 0]), &[7]);
    assert_limited!(file, expanded_bytes, Limits::default().expanded_bytes, 1 << 40);
}

#[test]
fn expansion_through_shared_containers() {
    assert_limited!(torch::pickle(&doubling(10)), repeated_bytes, 1000, 1 << 20);
    assert_says(Checkpoint::from_bytes(torch::pickle(&doubling(60))), "Limits::repeated_bytes");
}

#[test]
fn nesting() {
    assert_limited!(torch::pickle(&nested(150)), nesting, Limits::default().nesting, 150);
}

#[test]
fn deep_nesting_cannot_overflow_the_stack() {
    let mut limits = Limits::default();
    limits.nesting = u64::MAX;
    let open = |file| OpenOptions::new().limits(limits).open_bytes(file);
    assert_says(open(torch::pickle(&nested(200_000))), "Limits::nesting");

    for (enter, leave) in [("[", "]"), (r#"{"a":"#, "}")] {
        let carried = format!(r#"{{"version":1,"values":{}1{}}}"#, enter.repeat(200_000), leave.repeat(200_000));
        let header = serde_json::json!({"__metadata__": {"tensorkeep": carried}}).to_string();
        assert_says(open(safetensors_file(&header, &[])), "nest too deeply");
    }

    let objects = (0..200).fold(int(1), |inner, _| torch::call("a.B", &[inner]));
    let deepest = open(torch::pickle(&objects)).unwrap();
    for format in WRITABLE {
        assert_eq!(round_trip_with_values(&deepest, format).values(), deepest.values());
    }
}
