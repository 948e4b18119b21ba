//! Files that their reference readers accept are not called damaged.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use tensorkeep::{Checkpoint, Format, Rules, Value};

use crate::support::{
    assert_says, fixtures, floats, round_trip, safetensors_file,
    torch::{self, byte_tensor, call, dict, global, int, storage, tensor, tuple},
};

/// `odd` is listed with its shape and its type's name, and costs nothing but itself.
#[track_caller]
fn assert_costs_one_tensor(file: Vec<u8>, type_name: &str) {
    let checkpoint = Checkpoint::from_bytes(file).unwrap();
    let odd = checkpoint.tensor("odd").unwrap();
    assert_eq!((odd.shape(), odd.encoding().unwrap().name()), (&[2][..], type_name));
    assert_says(odd.read(), type_name);
    assert_says(checkpoint.to_bytes(Format::Safetensors), type_name);
    assert!(checkpoint.verify().unwrap().is_sound());
    let rest = round_trip(&checkpoint.apply(&Rules::new().drop("odd")).unwrap(), Format::Safetensors);
    assert_eq!(rest.tensor("w").unwrap().read().unwrap().as_bytes().len(), 8);
}

#[test]
fn an_unknown_element_type_in_a_pytorch_file_costs_one_tensor() {
    let (shape, strides, dtype) = (tuple(&[int(2)]), tuple(&[int(1)]), global("torch.bcomplex32"));
    let view = [storage("Untyped", 8), int(0), shape.clone(), strides.clone(), b"\x89}".into(), dtype.clone()];
    for (odd, type_name) in [
        (call("torch._utils._rebuild_tensor_v3", &view), "torch.bcomplex32"),
        (call("torch._utils._rebuild_meta_tensor_no_storage", &[dtype, shape, strides]), "torch.bcomplex32"),
        (tensor(storage("Posit", 2), 0, &[2], &[1]), "torch.PositStorage"),
    ] {
        assert_costs_one_tensor(torch::zip_file(&dict(&[("w", byte_tensor(8)), ("odd", odd)]), &[0; 8]), type_name);
    }
}

#[test]
fn an_unknown_element_type_in_safetensors_or_burnpack_costs_one_tensor() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.insert("odd", floats(&[1.0, 2.0])).unwrap();
    checkpoint.insert("w", floats(&[3.0, 4.0])).unwrap();
    for format in [Format::Safetensors, Format::Burnpack] {
        let mut file = checkpoint.to_bytes(format).unwrap();
        let at = file.windows(3).position(|window| window == b"F32").unwrap();
        file[at] = b'P';
        assert_costs_one_tensor(file, "P32");
    }
}

#[test]
fn blanks_may_come_before_a_safetensors_header() {
    let header = json!({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}});
    for blanks in [" ".into(), "\r\n\t".into(), " ".repeat(1000)] {
        let file = safetensors_file(&format!("{blanks}{header}"), &[7]);
        assert!(safetensors::SafeTensors::deserialize(&file).is_ok());
        assert_eq!(Checkpoint::from_bytes(file).unwrap().tensor("w").unwrap().read().unwrap().as_bytes(), [7]);
    }
}

#[cfg(feature = "numpy")]
#[test]
fn an_npz_may_hold_other_files() {
    let (array, large) = (fixtures::bytes("numpy/c_little.npy"), vec![1; 2 << 20]);
    let members: [(&str, &[u8]); 6] = [
        ("w.npy", &array),
        ("bare", &array),
        ("config.json", b"{}"),
        ("data.pkl", b"\x80\x02N."),
        ("video.mp4", &large),
        ("__MACOSX/._w.npy", b"\0\x05\x16\x07"),
    ];
    let checkpoint = Checkpoint::from_bytes(torch::zip(&members, false)).unwrap();
    assert_eq!(checkpoint.tensors().iter().map(|tensor| tensor.name()).collect::<Vec<_>>(), ["w", "bare"]);
    assert_eq!(checkpoint.value("config.json").unwrap(), &Value::Text("{}".into()));
    assert_eq!(checkpoint.value("data.pkl").unwrap(), &Value::Bytes(b"\x80\x02N.".into()));
    assert!(matches!(checkpoint.value("video.mp4").unwrap(), Value::Tensor(bytes) if bytes.shape() == [2 << 20]));
}

#[test]
fn a_pytorch_zip_may_hold_an_array_file() {
    let pickle = torch::pickle(&byte_tensor(1));
    let members: [(&str, &[u8]); 4] =
        [("m/data.pkl", &pickle), ("m/data/0", &[0]), ("m/version", b"3\n"), ("m/extra/mean.npy", b"")];
    assert_eq!(Checkpoint::from_bytes(torch::zip(&members, false)).unwrap().format(), Some(Format::PyTorchZip));
}

#[test]
fn padding_may_follow_a_pickle_or_a_gzip_stream() {
    let pickle = torch::pickle(&dict(&[("epoch", int(3))]));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&pickle).unwrap();
    for file in [[&pickle, &b"\n"[..]].concat(), [gzip.finish().unwrap(), vec![0; 10_000]].concat()] {
        assert_eq!(Checkpoint::from_bytes(file).unwrap().value("epoch").unwrap(), &Value::Int(3));
    }
}

#[cfg(feature = "numpy")]
#[test]
fn an_npz_is_not_given_a_name_that_reading_passes_over() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.insert("__MACOSX/w", floats(&[1.0])).unwrap();
    assert_says(checkpoint.to_bytes(Format::Npz), "rename the tensor");
}
