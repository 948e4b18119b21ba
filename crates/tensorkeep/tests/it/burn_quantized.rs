//! The quantized layouts that Burn's CPU backend can't make. The oracle crate checks the others against Burn itself.

use ciborium::{Value as Cbor, cbor};
use tensorkeep::{Checkpoint, Format, Result, Rules};

use crate::support::{assert_says, round_trip};

fn open(scheme: &Cbor, shape: &[usize], payload: &[&[u8]]) -> Result<Checkpoint> {
    let payload = payload.concat();
    let entry = cbor!({"dtype" => {"QFloat" => scheme}, "shape" => shape, "data_offsets" => [0, payload.len()]});
    let mut index = Vec::new();
    ciborium::into_writer(&cbor!({"tensors" => {"w" => entry.unwrap()}}).unwrap(), &mut index).unwrap();
    let mut file = [b"NRUB\x01\0", &(index.len() as u32).to_le_bytes()[..], &index].concat();
    file.resize(file.len().next_multiple_of(256), 0);
    Checkpoint::from_bytes([file, payload].concat())
}

fn scheme(value: &str, store: &str, axis: usize) -> Cbor {
    let store = if store == "Native" { store.into() } else { cbor!({store => axis}).unwrap() };
    cbor!({"value" => value, "store" => store, "mode" => "Symmetric", "tensor" => "UE8M0", "block" => null}).unwrap()
}

/// A scale of two.
const DOUBLE: &[u8] = &[128];

#[track_caller]
fn assert_decodes(scheme: &Cbor, shape: &[usize], codes: &[u8], expected: &[f32]) {
    let opened = open(scheme, shape, &[codes, DOUBLE]).unwrap();
    for checkpoint in [round_trip(&opened, Format::Burnpack), opened] {
        let tensor = checkpoint.tensor("w").unwrap();
        assert_eq!(tensor.encoding().unwrap().parts()[0].read().unwrap().as_bytes(), [codes, DOUBLE].concat());
        assert_eq!(tensor.read().unwrap().into_vec::<f32>().unwrap(), expected);
    }
}

#[test]
fn each_line_is_padded_to_whole_words() {
    let codes = [0xf1, 0x07, 0, 0, 0x28, 0x03, 0, 0];
    assert_decodes(&scheme("Q4F", "PackedU32", 0), &[2, 3], &codes, &[2., -2., 14., -16., 4., 6.]);
}

#[test]
fn words_can_run_along_another_axis() {
    let codes = [0x81, 0, 0, 0, 0x2f, 0, 0, 0, 0x37, 0, 0, 0];
    assert_decodes(&scheme("Q4F", "PackedU32", 1), &[2, 3], &codes, &[2., -2., 14., -16., 4., 6.]);
}

#[test]
fn codes_can_be_floats() {
    assert_decodes(&scheme("E2M1", "PackedNative", 0), &[4], &[0x71, 0x3d], &[1., 12., -6., 3.]);
    assert_decodes(&scheme("E4M3", "PackedU32", 0), &[4], &[0x38, 0xc4, 0x7e, 0], &[2., -6., 896., 0.]);
    assert_decodes(&scheme("E5M2", "PackedU32", 0), &[4], &[0x3c, 0xc2, 0x7b, 0], &[2., -6., 114_688., 0.]);
}

#[test]
fn what_cannot_be_decoded_is_listed() {
    let lookup = cbor!({"value" => "Q4F", "store" => "Native", "mode" => "Lookup"});
    let level = cbor!({"Block" => {"storage" => [2, 2, 1, 1, 1], "len" => 2}}).unwrap();
    let tiles =
        cbor!({"value" => "Q8S", "param" => "F32", "store" => "Native", "level" => level, "mode" => "Symmetric"});
    for (scheme, words) in [
        (lookup.unwrap(), "lookup table"),
        (tiles.unwrap(), "backend-specific blocks"),
        (scheme("E4M3", "Native", 0), "backend-specific codes"),
        (cbor!({"PerTensorAffine" => "QInt8"}).unwrap(), "unknown scheme"),
    ] {
        let checkpoint = open(&scheme, &[2, 4], &[&[0; 16]]).unwrap();
        assert_eq!(checkpoint.tensor("w").unwrap().shape(), [2, 4]);
        assert_says(checkpoint.read_all(), words);
        assert_says(open(&scheme, &[1 << 20, 4], &[&[0; 16]]), "16 bytes can't hold");
    }
}

#[test]
fn a_scheme_must_fit_its_payload_and_shape() {
    assert_says(open(&scheme("Q8S", "Native", 0), &[1 << 30], &[&[0; 5]]), "need 1073741825 bytes, not 5");
    assert_says(open(&scheme("Q8S", "PackedU32", 1), &[4], &[&[0; 5]]), "doesn't fit the shape");
}

#[test]
fn a_changed_tensor_is_saved_as_its_values() {
    let opened = open(&scheme("Q8S", "Native", 0), &[3], &[&[1, 2, 3], DOUBLE]).unwrap();
    let changed = opened.apply(&Rules::new().slice("w", 0, 1..3)).unwrap();
    let saved = round_trip(&changed, Format::Burnpack);
    assert!(saved.tensor("w").unwrap().encoding().is_none());
    assert_eq!(saved.tensor("w").unwrap().read().unwrap().into_vec::<f32>().unwrap(), [4., 6.]);
}
