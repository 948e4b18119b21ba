//! Quantized tensors read as real Burn dequantizes them, and reach it again unchanged.

use burn::tensor::{Device, Tensor, TensorData};
use burn_pack::{Bytes, DType, Reader, Writer};
use burn_std::{QuantScheme, QuantStore, QuantValue, ScaleDtype};
use tensorkeep::{Checkpoint, Format};

fn to_ours(data: &TensorData) -> Checkpoint {
    let tensor =
        burn_pack::Tensor::new("w".into(), data.dtype(), data.shape().clone(), None, data.clone().into_bytes());
    Checkpoint::from_bytes(Writer::new(vec![tensor]).into_bytes().unwrap().to_vec()).unwrap()
}

fn to_burn(checkpoint: &Checkpoint) -> TensorData {
    let file = Bytes::from_bytes_vec(checkpoint.to_bytes(Format::Burnpack).unwrap());
    let (_, dtype, shape, _, bytes) =
        Reader::from_bytes(file).unwrap().into_tensors().unwrap().remove(0).into_parts().unwrap();
    assert!(matches!(dtype, DType::QFloat(_)));
    TensorData::from_bytes(bytes, shape, dtype)
}

#[track_caller]
fn assert_reads_as<const RANK: usize>(ours: &Checkpoint, data: TensorData) {
    let dtype = data.dtype();
    let theirs = Tensor::<RANK>::from_data(data, (&Device::default(), dtype)).dequantize().into_data();
    assert!(ours.tensor("w").unwrap().read().unwrap().as_bytes() == theirs.as_bytes(), "{dtype:?}");
}

fn quantize(shape: [usize; 3], scheme: &QuantScheme) -> TensorData {
    let values: Vec<f32> = (0..shape.iter().product()).map(|n: usize| (n as f32).sin() * (1 + n % 13) as f32).collect();
    Tensor::<3>::from_data(TensorData::new(values, shape), &Device::default()).quantize_dynamic(scheme).into_data()
}

#[test]
fn every_code_scale_and_level() {
    use {QuantValue::*, ScaleDtype::*};
    for value in [Q8F, Q8S, Q4F, Q4S, Q2F, Q2S] {
        let plain = QuantScheme::default().with_value(value);
        let one_level = [F32, F16, BF16, UE8M0, UE4M3].into_iter().flat_map(|scale| {
            [plain.per_tensor(scale), plain.per_block([4], scale), plain.per_block([3, 2, 8], scale)]
        });
        let two_levels = [F16, UE4M3].map(|scale| plain.per_block([2, 4], scale).per_tensor(F32));
        for scheme in one_level.chain(two_levels) {
            let data = quantize([3, 4, 16], &scheme);
            let ours = to_ours(&data);
            let back = to_burn(&ours);
            assert_eq!((back.dtype(), back.as_bytes()), (data.dtype(), data.as_bytes()));
            assert_reads_as::<3>(&ours, data);
        }
    }
}

#[test]
fn a_tensor_larger_than_one_read() {
    let data = quantize([3, 150, 1000], &QuantScheme::default().per_block([3, 2, 8], ScaleDtype::F16));
    assert_reads_as::<3>(&to_ours(&data), data);
}

#[test]
fn packed_words() {
    for (value, width) in [(QuantValue::Q8F, 8), (QuantValue::Q4F, 16), (QuantValue::Q2F, 32)] {
        let scheme = QuantScheme::default().with_value(value).with_store(QuantStore::PackedU32(0));
        let payload = (0..24u8).map(|n| n.wrapping_mul(53)).chain(0.3f32.to_le_bytes()).collect();
        let data = TensorData::from_bytes_vec(payload, [3, width], DType::QFloat(scheme));
        assert_reads_as::<2>(&to_ours(&data), data);
    }
}

#[test]
fn bytes_under_a_scheme_that_says_words() {
    let data = TensorData::quantized(vec![1i8, -2, 3, -4, 5, -6], [2, 3], QuantScheme::default(), &[0.3], None);
    assert_reads_as::<2>(&to_ours(&data), data);
}

#[test]
fn an_old_scheme_is_respelled() {
    let record = Checkpoint::from_bytes(include_bytes!("../../tensorkeep/tests/fixtures/burn_records/quantized.mpk"));
    let mut ours = Checkpoint::new();
    ours.insert("w", record.unwrap().tensor("weight").unwrap().clone()).unwrap();
    assert_reads_as::<2>(&ours, to_burn(&ours));
}
