//! The `VarBuilder` and `VarMap`, against candle's own reader and writer.

use candle_core::{DType, Device, Tensor};
use candle_nn::{Linear, VarBuilder, VarMap};
use tensorkeep::{Checkpoint, Convention, RecordError, Rules};
use tensorkeep_candle::{VarMapWeights, Weights};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/spirals.pt");

fn sample(rules: Rules) -> Checkpoint {
    Checkpoint::open(SAMPLE).unwrap().apply(&Rules::new().subtree("state_dict").then(rules)).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_dtype(DType::F32).unwrap().to_vec1().unwrap()
}

fn first_layer(variables: &VarMap) -> Linear {
    candle_nn::linear(2, 24, VarBuilder::from_varmap(variables, DType::F32, &Device::Cpu).pp("layers.0")).unwrap()
}

#[test]
fn tensors_equal_those_of_candles_reader_in_any_type() {
    for dtype in [DType::F32, DType::BF16, DType::F16, DType::F64] {
        let builder = Weights::from(sample(Rules::new())).var_builder(dtype, &Device::Cpu);
        for (name, theirs) in candle_core::pickle::read_all_with_key(SAMPLE, Some("state_dict")).unwrap() {
            let ours = builder.get(theirs.shape(), &name).unwrap();
            assert_eq!((ours.dtype(), values(&ours)), (dtype, values(&theirs.to_dtype(dtype).unwrap())));
        }
    }
}

#[test]
fn mistakes_are_explained_and_unused_tensors_are_listed() {
    let weights = Weights::from(sample(Rules::new().drop("*.2.*")));
    let builder = weights.var_builder(DType::F32, &Device::Cpu);
    let error = |shape: &[usize], name| builder.get(shape, name).unwrap_err().to_string();
    assert!(error(&[24], "layer.0.bias").contains("the nearest names are `layers.0.bias`"));
    assert!(error(&[2, 24], "layers.0.weight").contains("is [24, 2], but the model wants [2, 24]"));
    candle_nn::linear(24, 24, builder.pp("layers.1")).unwrap();
    assert_eq!(weights.unused(), ["layers.0.weight", "layers.0.bias"]);

    let for_burn =
        Weights::from(sample(Rules::new().convention("*", Convention::Burn))).var_builder(DType::F32, &Device::Cpu);
    assert!(for_burn.get((24, 24), "layers.1.weight").unwrap_err().to_string().contains("laid out for Burn"));
}

#[test]
fn a_var_map_loads_into_the_live_model_or_not_at_all() {
    let variables = VarMap::new();
    let layer = first_layer(&variables);
    let before = values(layer.weight());
    assert!(matches!(variables.load_weights_from(sample(Rules::new())), Err(RecordError::Validation(_))));
    assert_eq!(values(layer.weight()), before);

    let first = sample(Rules::new().keep("*.0.*").cast(tensorkeep::DType::F64));
    assert_eq!(variables.load_weights_from(&first).unwrap().cast.len(), 2);
    let expected = first.tensor("layers.0.weight").unwrap().read().unwrap().into_vec::<f64>().unwrap();
    assert!(values(layer.weight()).into_iter().map(f64::from).eq(expected));
}

#[test]
fn var_maps_pass_between_candles_files_and_ours() {
    let (folder, saved) = (tempfile::tempdir().unwrap(), VarMap::new());
    let (path, expected) = (folder.path().join("model.safetensors"), values(first_layer(&saved).weight()));
    let (mut theirs, ours) = (VarMap::new(), VarMap::new());
    let layers = [first_layer(&theirs), first_layer(&ours)];
    saved.save_weights(&path).unwrap();
    theirs.load(&path).unwrap();
    theirs.save(&path).unwrap();
    let _ = ours.load_weights(&path).unwrap();
    assert!(layers.iter().all(|layer| values(layer.weight()) == expected));
}

#[test]
fn a_quantized_layers_codes_are_not_cast_to_weights() {
    use tensorkeep::{Checkpoint, Rules, TensorData};

    let mut checkpoint = Checkpoint::new();
    let codes = tensorkeep::Tensor::from(TensorData::from_vec(vec![2f32, -4.0], [1, 2]).unwrap());
    checkpoint.insert("fc.weight", codes.cast(tensorkeep::DType::F8E4M3).unwrap()).unwrap();
    checkpoint.insert("fc.weight_scale", TensorData::from_vec(vec![0.25f32], [1]).unwrap()).unwrap();
    let weight = |checkpoint: &Checkpoint, dtype| {
        Weights::from(checkpoint.clone()).var_builder(dtype, &Device::Cpu).get((1, 2), "fc.weight")
    };

    let refusal = weight(&checkpoint, DType::F32).unwrap_err().to_string();
    assert!(refusal.contains("FP8 codes") && refusal.contains("Rules::dequantize"), "{refusal}");
    assert_eq!(weight(&checkpoint, DType::F8E4M3).unwrap().dtype(), DType::F8E4M3);
    let dequantized = checkpoint.apply(&Rules::new().dequantize()).unwrap();
    assert_eq!(weight(&dequantized, DType::F32).unwrap().to_vec2::<f32>().unwrap(), [[0.5, -1.0]]);
}
