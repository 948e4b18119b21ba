//! Burn's reader takes what we save, and we take what Burn saves.

use burn::{
    module::{Lora, Module, Param, ParamId, Quantizer},
    nn::LinearConfig,
    tensor::{
        Bool, DType, Int, Tensor,
        quantization::{Calibration, QuantScheme, QuantValue},
    },
};
use tensorkeep::{Checkpoint, Convention};
use tensorkeep_burn::Weights;

use crate::support::*;

/// Saves with either library and loads with the other, and returns what we loaded.
#[track_caller]
fn assert_interchangeable<M: Module>(model: &M, new: impl Fn() -> M) -> M {
    let folder = tempfile::tempdir().unwrap();
    let (ours, burns) = (folder.path().join("ours.bpk"), folder.path().join("burns.bpk"));
    let record = |model: &M| model.clone().into_record().into_bytes().unwrap().to_vec();
    model.save_weights(&ours).unwrap();
    assert_eq!(record(&new().load_file(ours)), record(model));

    model.clone().save_file(&burns).unwrap();
    let mut loaded = new();
    let _ = loaded.load_weights(burns).unwrap();
    assert_eq!(record(&loaded), record(model));
    loaded
}

#[test]
fn float_parameters() {
    let mut model = Mlp::new(&cpu());
    let _ = model.load_weights_from(weights("mlp")).unwrap();
    assert_output("mlp", assert_interchangeable(&model, || Mlp::new(&cpu())).forward(input()));
}

#[test]
fn every_format_but_burnpack_gets_what_pytorch_would_have_saved() {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), Mlp::new(&cpu()));
    let _ = model.load_weights_from(weights("mlp")).unwrap();
    for name in ["m.pt", "m.safetensors", "m.npz"] {
        let path = folder.path().join(name);
        model.save_weights(&path).unwrap();
        assert_eq!(contents(&Checkpoint::open(&path).unwrap()), contents(&weights("mlp")), "{name}");
        let mut loaded = Mlp::new(&cpu());
        let _ = loaded.load_weights(&path).unwrap();
        assert_output("mlp", loaded.forward(input()));
    }
}

#[derive(Module, Debug)]
struct Tables {
    counts: Param<Tensor<1, Int>>,
    mask: Param<Tensor<1, Bool>>,
    empty: Param<Tensor<2>>,
}

impl Tables {
    fn new(counts: [i32; 3], mask: [bool; 3]) -> Self {
        Self {
            counts: Param::initialized(ParamId::new(), Tensor::from_data(counts, &cpu())),
            mask: Param::initialized(ParamId::new(), Tensor::from_data(mask, &cpu())),
            empty: Param::from_tensor(Tensor::zeros([0, 3], &cpu())),
        }
    }
}

#[test]
fn int_bool_and_empty_parameters() {
    let (model, blank) = (Tables::new([7, -1, i32::MAX], [true, false, true]), || Tables::new([0; 3], [false; 3]));
    assert_interchangeable(&model, blank);

    let (folder, mut loaded) = (tempfile::tempdir().unwrap(), blank());
    model.export_weights(folder.path().join("tables.pt")).unwrap();
    let _ = loaded.load_weights(folder.path().join("tables.pt")).unwrap();
    assert_eq!(state(&loaded), state(&model));
}

#[test]
fn lora_factors_are_kept_apart_from_their_base() {
    let new = || square(&cpu()).apply_lora(Lora::new(2, 4.0));
    let mut checkpoint = new().to_checkpoint(Convention::Burn).unwrap();
    // `b` starts as zeros, with which the adapter would do nothing.
    checkpoint.retain(|tensor| tensor.name() != "weight.lora.b");
    checkpoint
        .insert("weight.lora.b", tensorkeep::TensorData::from_vec(vec![0.5f32; 12], [2, WIDTH]).unwrap())
        .unwrap();
    let mut model = new();
    let _ = model.load_weights_from(&checkpoint).unwrap();
    assert_eq!(state(&model), contents(&checkpoint));
    assert_ne!(model.weight.val().into_data(), model.weight.base().into_data());

    let loaded = assert_interchangeable(&model, new);
    assert_eq!(loaded.forward(input()).into_data(), model.forward(input()).into_data());
}

#[test]
fn quantized_weights_stay_quantized() {
    let new = || LinearConfig::new(8, 4).init(&cpu());
    let scheme = QuantScheme::default().with_value(QuantValue::Q8S);
    let model = new().quantize_weights(&mut Quantizer::new(Calibration::MinMax, scheme));
    let loaded = assert_interchangeable(&model, new);
    assert!(matches!(loaded.weight.dtype(), DType::QFloat(_)));

    let (own, mut floats) = (model.to_checkpoint(Convention::Burn).unwrap(), new());
    assert!(floats.check_weights(&own).unwrap().quantized.contains(&"weight".into()));
    assert!(floats.load_weights_from(&own).unwrap().to_string().contains("now quantized"));
    let report = floats.load_weights_from(model.to_checkpoint(Convention::PyTorch).unwrap()).unwrap();
    assert!(report.dequantized.contains(&"weight".into()));
    assert_eq!(floats.weight.val().into_data(), model.weight.val().dequantize().into_data());
}

#[test]
fn a_model_saved_in_half_precision_runs_again_in_its_own_type() {
    let mut model = Mlp::new(&cpu());
    let _ = model.load_weights_from(weights("mlp")).unwrap();
    let to_half = tensorkeep::Rules::new().cast(tensorkeep::DType::F16);
    let half = model.to_checkpoint(Convention::Burn).unwrap().apply(&to_half).unwrap();

    let mut loaded = Mlp::new(&cpu());
    let _ = loaded.load_weights_from(tensorkeep::ModuleRecord::from(half).cast_to_module_dtype()).unwrap();
    assert!((loaded.forward(input()) - model.forward(input())).abs().max().into_scalar::<f32>() < 0.05);
}
