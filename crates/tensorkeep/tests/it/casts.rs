//! Casts, against PyTorch's results.

use tensorkeep::{Allow, Cast, Checkpoint, DType, Rules, SaveOptions, Tensor, TensorData};

use crate::support::{
    assert_says, fixtures, floats,
    models::{checkpoint, ramp},
};

fn cast(tensor: &Tensor, dtype: DType) -> TensorData {
    let mut alone = Checkpoint::new().allow(Allow::LossyCast);
    alone.insert("x", tensor.clone()).unwrap();
    alone.apply(&Rules::new().cast(dtype)).unwrap().tensors()[0].read().unwrap()
}

/// Each element's bytes, or `None` for a NaN, whose payload varies with PyTorch's vector code.
fn elements(data: TensorData) -> Vec<Option<Vec<u8>>> {
    let values = cast(&data.clone().into(), DType::F64).into_vec::<f64>().unwrap();
    let bytes = data.as_bytes().chunks(data.dtype().bits() / 8);
    bytes.zip(values).map(|(bytes, value)| (!value.is_nan()).then(|| bytes.into())).collect()
}

#[test]
fn every_cast_gives_pytorchs_bits() {
    let file = fixtures::open("casts/casts.safetensors");
    let results: Vec<_> = file.tensors().iter().filter(|tensor| !tensor.name().starts_with("from.")).collect();
    assert!(results.len() > 40);
    for expected in results {
        let input = file.tensor(&format!("from.{}", expected.name().split('.').next().unwrap())).unwrap();
        assert_eq!(elements(cast(input, expected.dtype())), elements(expected.read().unwrap()), "{}", expected.name());
    }
}

#[test]
fn finite_values_that_overflow_are_counted() {
    let file = checkpoint(&[("x", floats(&[1.0, 500.0, 7e4, -7e4, f32::MAX, f32::INFINITY, f32::NAN].repeat(5)))]);
    let folder = tempfile::tempdir().unwrap();
    for (dtype, overflows) in
        [(DType::BF16, 5), (DType::F16, 15), (DType::F8E4M3, 20), (DType::I16, 15), (DType::F64, 0)]
    {
        let cast = file.apply(&Rules::new().cast(dtype)).unwrap();
        assert_eq!(cast.read_all().is_err(), overflows > 0);
        assert_eq!(
            SaveOptions::new()
                .save(&cast.allow(Allow::LossyCast), folder.path().join("x.safetensors"))
                .unwrap()
                .overflows,
            overflows,
            "{dtype}"
        );
    }
}

#[test]
fn a_cast_takes_only_what_it_is_told_to() {
    let (matrix, vector, count) = (ramp(&[2, 2], 0.0), ramp(&[2], 0.0), TensorData::from_vec(vec![3i64], []).unwrap());
    let names = ["fc.weight", "fc.bias", "1.weight", "1.bias", "steps"];
    let file =
        checkpoint(&names.into_iter().zip([matrix, vector.clone(), vector.clone(), vector, count]).collect::<Vec<_>>());
    let taken = |cast: Cast| {
        let result = file.apply(&Rules::new().cast(cast)).unwrap();
        result
            .changes()
            .tensors
            .iter()
            .filter(|change| change.cast)
            .map(|change| change.name.clone())
            .collect::<Vec<_>>()
    };
    let half = || Cast::to(DType::F16);
    assert_eq!(taken(half()), names[..4]);
    assert_eq!(taken(half().floats_only()), names[..4]);
    assert_eq!(taken(half().floats_only().spare_norms()), names[..2]);
    assert_eq!(taken(half().only_from(DType::I64)), ["steps"]);
    assert_eq!(taken(half().matching("*.bias")), ["fc.bias", "1.bias"]);
    assert_says(file.apply(&Rules::new().cast(DType::C64)), "F32 can't be cast to C64");
}
