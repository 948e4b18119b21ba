//! PyTorch's sparse and quantized tensors, beyond the values that the conformance tests check.

use tensorkeep::{Checkpoint, DType, Format, OpenOptions, Rules, SaveOptions, Tensor};

use crate::support::{
    assert_says,
    fixtures::{self, fingerprints},
    round_trip,
};

#[test]
fn a_sparse_tensor_hands_out_its_raw_parts() {
    let checkpoint = fixtures::open("torch_sparse/coo.pt");
    let encoding = checkpoint.tensor("duplicates_wrapping").unwrap().encoding().unwrap();
    let [indices, values] = encoding.parts() else { panic!("{encoding:?}") };
    assert_eq!((encoding.name(), encoding.stored_bytes()), ("sparse COO", 85));
    assert_eq!((indices.name(), values.name()), ("indices", "values"));
    assert_eq!(indices.read().unwrap().to_vec::<i64>().unwrap(), [2, 0, 2, 1, 2, 1, 3, 1, 0, 1]);
    assert_eq!(values.read().unwrap().to_vec::<i8>().unwrap(), [100; 5]);
    assert!(checkpoint.tensor("dense").unwrap().encoding().is_none());

    for layout in ["CSR", "CSC", "BSR", "BSC"] {
        let checkpoint = fixtures::open(&format!("torch_sparse/{}.pt", layout.to_lowercase()));
        let encoding = checkpoint.tensor("int32_indices").unwrap().encoding().unwrap();
        assert_eq!(encoding.name(), format!("sparse {layout}"));
        assert!(encoding.parts().iter().map(Tensor::dtype).eq([DType::I32, DType::I32, DType::F32]));
    }
}

#[test]
fn a_quantized_tensor_hands_out_its_raw_parts() {
    let checkpoint = fixtures::open("torch_quantized/per_tensor.pt");
    let encoding = checkpoint.tensor("qint8").unwrap().encoding().unwrap();
    let [codes, scales, zero_points] = encoding.parts() else { panic!("{encoding:?}") };
    assert_eq!((encoding.name(), codes.shape()), ("qint8 per tensor", &[3, 4][..]));
    assert_eq!(codes.read().unwrap().to_vec::<i8>().unwrap()[..3], [-80, -20, 40]);
    assert_eq!(scales.read().unwrap().to_vec::<f64>().unwrap(), [0.043]);
    assert_eq!(zero_points.read().unwrap().to_vec::<i64>().unwrap(), [-3]);
}

#[test]
fn rules_give_the_same_as_on_the_decoded_tensors() {
    let families = ["torch_sparse/", "torch_quantized/", "torch_distributed/"];
    for name in fixtures::all().keys().filter(|name| families.iter().any(|family| name.starts_with(family))) {
        let mut encoded = fixtures::open(name);
        encoded.retain(|tensor| matches!(tensor.shape(), [(2..), (2..), ..]) && !tensor.dtype().is_complex());
        let plain = round_trip(&encoded, Format::Safetensors);
        let rules = Rules::new;
        for rules in [
            rules().slice("*", 0, 1..),
            rules().slice("*", 1, 1..2),
            rules().reshape("*", [-1]).slice("*", 0, 1..4),
            rules().reshape("*", [1, -1]).transpose("*").cast(DType::BF16),
            rules().slice("*", 1, ..2).reshape("*", [-1, 2]).transpose("*"),
        ] {
            let [actual, expected] = [&encoded, &plain].map(|checkpoint| checkpoint.apply(&rules).unwrap());
            assert_eq!(fingerprints(&actual), fingerprints(&expected), "{name} with {rules:?}");
        }
    }
}

#[test]
fn a_save_names_what_it_decodes() {
    let mut checkpoint = fixtures::open("torch_sparse/coo.pt");
    checkpoint.retain(|tensor| ["dense", "hybrid"].contains(&tensor.name()));
    let folder = tempfile::tempdir().unwrap();
    for name in ["out.safetensors", "out.bpk", "out.pt", "out.npz"] {
        assert_eq!(checkpoint.save(folder.path().join(name)).unwrap().decoded, ["hybrid"], "{name}");
    }
    let sharded = SaveOptions::new().max_shard_size(1).save(&checkpoint, folder.path().join("shards"));
    assert_eq!(sharded.unwrap().decoded, ["hybrid"]);
}

#[test]
fn a_damaged_index_is_an_error_with_or_without_checksums() {
    let mut file = fixtures::bytes("torch_sparse/coo.pt");
    let rows = [2i64, 0, 2, 1, 2].map(i64::to_le_bytes).concat();
    let at = file.windows(rows.len()).position(|window| window == rows).unwrap();
    file[at] = 1;
    let read = |checkpoint: &Checkpoint| checkpoint.tensor("duplicates").unwrap().read();
    let checked = Checkpoint::from_bytes(file.clone()).unwrap();
    for _first_and_second_time in 0..2 {
        assert_says(read(&checked), "checksum mismatch");
    }
    for outside in [3i64, -1, i64::MAX] {
        file[at..][..8].copy_from_slice(&outside.to_le_bytes());
        let unchecked = OpenOptions::new().checksums(false).open_bytes(file.clone()).unwrap();
        assert_says(read(&unchecked), "its sparse indices don't fit its shape");
    }
}
