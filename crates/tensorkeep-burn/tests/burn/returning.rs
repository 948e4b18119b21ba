//! An export under the names and layouts that a model was loaded from, and rotary rows in both directions.

use burn::{
    module::{Module, ModuleMapper, Param},
    nn::{Linear, LinearConfig, RotaryEncoding, RotaryEncodingConfig, transformer::*},
    tensor::Tensor,
};
use tensorkeep::{Checkpoint, Convention, DType, ModuleRecord, Rotary, Rules};
use tensorkeep_burn::Weights;

use crate::support::*;

/// Stands in for training.
struct Double;

impl ModuleMapper for Double {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|tensor| tensor * 2)
    }
}

fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    checkpoint.tensor(name).unwrap().clone().cast(DType::F32).unwrap().read().unwrap().into_vec().unwrap()
}

#[test]
fn a_tuned_model_returns_with_the_sources_names_types_and_unused_tensors() {
    let foreign = Rules::new().tie("extra", "layers.0.norm1.bias").add_prefix("model.").cast(DType::BF16);
    let original = weights("encoder_norm_first").apply(&foreign).unwrap();
    let source = ModuleRecord::from(&original).infer_rules(true).allow_unused(true);
    let mut model = TransformerEncoderConfig::new(WIDTH, 8, 2, 2).with_norm_first(true).init(&cpu());
    let _ = model.load_weights_from(&source).unwrap();
    assert_eq!(contents(&model.to_checkpoint_like(&source).unwrap()), contents(&original));

    let tuned = model.map(&mut Double).to_checkpoint_like(&source).unwrap();
    assert_eq!(tuned.tensors().len(), original.tensors().len());
    for name in original.tensors().iter().map(|tensor| tensor.name()) {
        let factor = if name == "model.extra" { 1.0 } else { 2.0 };
        let expected: Vec<f32> = values(&original, name).into_iter().map(|value| value * factor).collect();
        assert_eq!(values(&tuned, name), expected, "{name}");
    }
}

#[test]
fn rules_by_hand_are_undone_and_each_weight_returns_the_way_round_that_it_came() {
    let original = weights("conv1d_mlp").apply(&Rules::new().rename("up", "c_fc")).unwrap();
    let by_hand = Rules::new().rename("c_fc", "up").convention("{up,mix}.*", Convention::Burn);
    let source = ModuleRecord::from(&original).apply(&by_hand).unwrap();
    let mut model = Mlp::new(&cpu());
    let _ = model.load_weights_from(&source).unwrap();
    assert_eq!(contents(&model.to_checkpoint_like(&source).unwrap()), contents(&original));
}

#[test]
fn a_parameter_that_the_source_lacks_is_added_in_its_convention() {
    let source = ModuleRecord::from(weights("mlp").apply(&Rules::new().drop("down.*")).unwrap()).allow_partial(true);
    let mut model = Mlp::new(&cpu());
    let _ = model.load_weights_from(weights("mlp")).unwrap();
    assert_eq!(contents(&model.to_checkpoint_like(&source).unwrap()), contents(&weights("mlp")));
}

#[derive(Module, Debug)]
struct Rotating {
    q_proj: Linear,
    rope: RotaryEncoding,
}

#[test]
fn a_rotary_encoding_gets_its_rows_in_pairs_and_gives_them_back_in_halves() {
    let llama = Checkpoint::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../tensorkeep/tests/fixtures/rotary/llama"));
    let halves = llama.unwrap().apply(&Rules::new().subtree("model.layers.0.self_attn").keep("q_proj.*")).unwrap();
    let q_proj = LinearConfig::new(32, 32).with_bias(false).init(&cpu());
    let mut model = Rotating { q_proj, rope: RotaryEncodingConfig::new(4, 8).init(&cpu()) };
    assert_eq!(refusal(model.load_weights_from(&halves)).wrong_rotary_rows, ["q_proj.weight"]);

    let source = ModuleRecord::from(&halves).infer_rules(true);
    let _ = model.load_weights_from(&source).unwrap();
    let pairs = halves.apply(&Rules::new().rotary("*", Rotary::to_pairs(8))).unwrap();
    let loaded = model.to_checkpoint(Convention::PyTorch).unwrap();
    assert_eq!(values(&loaded, "q_proj.weight"), values(&pairs, "q_proj.weight"));
    assert_eq!(contents(&model.to_checkpoint_like(&source).unwrap()), contents(&halves));

    // An export under PyTorch's layouts remembers that its rows are in pairs.
    let exported = Checkpoint::from_bytes(loaded.to_bytes(tensorkeep::Format::Safetensors).unwrap()).unwrap();
    assert!(model.check_weights(&exported).unwrap().is_ok());
    let for_halves = ModuleRecord::from(exported).rotary(tensorkeep::RotaryOrder::Halves);
    assert_eq!(refusal(model.load_weights_from(for_halves)).unknown_meanings, ["q_proj.weight"]);
    assert!(model.check_weights(model.to_checkpoint(Convention::Burn).unwrap()).unwrap().is_ok());
}
