//! Models built through the planner, against the same models built from candle's own reading of the file.

use std::sync::{Arc, atomic::AtomicBool};

use candle_core::{DType, Device::Cpu, Tensor};
use candle_nn::{Linear, Module, VarBuilder, VarMap};
use candle_transformers::models::llama::{Cache, Config, Llama};
use tensorkeep::{
    Checkpoint, Convention, ModuleRecord, RecordError, Report, Rotary, RotaryOrder, Rules, TensorData, trace::Trace,
};
use tensorkeep_candle::{
    Loader, VarMapWeights,
    trace::{self, Tap},
};

const LLAMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tensorkeep/tests/fixtures/rotary/llama");

fn config() -> Config {
    Config {
        hidden_size: 32,
        intermediate_size: 64,
        vocab_size: 12,
        num_hidden_layers: 2,
        num_attention_heads: 4,
        num_key_value_heads: 2,
        max_position_embeddings: 8,
        tie_word_embeddings: true,
        ..Config::config_7b_v2(false)
    }
}

fn llama(loader: Loader) -> Result<(Llama, Report), RecordError> {
    loader.rotary(RotaryOrder::Halves).build(DType::F32, &Cpu, |builder| Llama::load(builder, &config()))
}

fn logits(model: &Llama) -> Vec<Vec<f32>> {
    let mut cache = Cache::new(false, DType::F32, &config(), &Cpu).unwrap();
    model.forward(&Tensor::new(&[[3u32, 1, 4, 11, 5]], &Cpu).unwrap(), 0, &mut cache).unwrap().to_vec2().unwrap()
}

fn expected_logits() -> Vec<Vec<f32>> {
    let bytes = std::fs::read(format!("{LLAMA}/model.safetensors")).unwrap();
    logits(&Llama::load(VarBuilder::from_buffered_safetensors(bytes, DType::F32, &Cpu).unwrap(), &config()).unwrap())
}

fn fixture(rules: Rules) -> Checkpoint {
    Checkpoint::open(LLAMA).unwrap().apply(&rules).unwrap()
}

fn small(tensors: &[(&str, &[usize])]) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    for &(name, shape) in tensors {
        checkpoint.insert(name, TensorData::from_vec(vec![0.1f32; shape.iter().product()], shape).unwrap()).unwrap();
    }
    checkpoint
}

#[track_caller]
fn refusal<M>(result: Result<(M, Report), RecordError>) -> Report {
    match result.map(|(_, report)| report) {
        Err(RecordError::Validation(report)) => *report,
        other => panic!("expected a refusal, and got {other:?}"),
    }
}

#[test]
fn a_checkpoint_that_fits_needs_no_rule_and_gives_no_warning() {
    let (model, report) = llama(Loader::open(LLAMA).unwrap()).unwrap();
    assert!(report.inferred.is_empty() && report.warnings.is_empty(), "{report}");
    assert_eq!(logits(&model), expected_logits());
}

#[test]
fn metas_names_and_rotary_order_are_inferred() {
    let names = [
        (r"^model\.", ""),
        ("embed_tokens", "tok_embeddings"),
        (r"self_attn\.(\w)_proj", "attention.w$1"),
        (r"mlp\.gate_proj", "feed_forward.w1"),
        (r"mlp\.down_proj", "feed_forward.w2"),
        (r"mlp\.up_proj", "feed_forward.w3"),
        ("input_layernorm", "attention_norm"),
        ("post_attention_layernorm", "ffn_norm"),
    ];
    let to_pairs = Rules::new().rotary("*.{q,k}_proj.*", Rotary::to_pairs(8));
    let metas = fixture(names.into_iter().fold(to_pairs, |rules, (from, to)| rules.rename(from, to)));
    assert_eq!(logits(&llama(Loader::new(&metas)).unwrap().0), expected_logits());
    assert!(!refusal(llama(Loader::new(&metas).infer_rules(false))).proposal.rules.is_empty());
}

#[test]
fn rotary_rows_in_the_other_order_never_load_as_they_are() {
    let pairs = fixture(Rules::new().rotary("*.{q,k}_proj.*", Rotary::to_pairs(8)));
    assert_eq!(refusal(llama(Loader::new(&pairs).infer_rules(false))).wrong_rotary_rows.len(), 4);
    assert_eq!(logits(&llama(Loader::new(&pairs)).unwrap().0), expected_logits());
}

#[test]
fn qwen2s_biases_are_an_error_in_llamas_code() {
    let mut qwen2 = fixture(Rules::new());
    let mut biases = Vec::new();
    for layer in 0..2 {
        for (part, rows) in [("q", 32), ("k", 16), ("v", 16)] {
            let name = format!("model.layers.{layer}.self_attn.{part}_proj.bias");
            qwen2.insert(&name, TensorData::from_vec(vec![0.5f32; rows], [rows]).unwrap()).unwrap();
            biases.push(name);
        }
    }
    assert_eq!(refusal(llama(Loader::new(&qwen2))).unused, biases);

    let (_, report) = llama(Loader::new(ModuleRecord::from(qwen2).allow_unused(true))).unwrap();
    assert_eq!(report.unused, biases);
}

#[test]
fn a_model_can_still_find_out_which_layers_there_are() {
    let optional = |builder: VarBuilder| {
        let tried = candle_nn::linear(2, 3, builder.pp("pooler")).is_ok();
        let bias = builder.contains_tensor("fc.bias");
        Ok((tried, candle_nn::linear_b(2, 3, bias, builder.pp("fc"))?.bias().is_some()))
    };
    let found = |tensors| Loader::new(small(tensors)).build(DType::F32, &Cpu, optional).unwrap().0;
    assert_eq!(found(&[("fc.weight", &[3, 2])]), (false, false));
    assert_eq!(
        found(&[("fc.weight", &[3, 2]), ("fc.bias", &[3]), ("pooler.weight", &[3, 2]), ("pooler.bias", &[3])]),
        (true, true)
    );
}

#[test]
fn a_tensor_that_is_asked_for_twice_is_read_in_the_wider_type() {
    let twice = |builder: VarBuilder| Ok((builder.get(1, "a")?, builder.get_unchecked_dtype("a", DType::F32)?));
    let ((narrow, wide), _) = Loader::new(small(&[("a", &[1])])).build(DType::BF16, &Cpu, twice).unwrap();
    assert_eq!((narrow.dtype(), wide.to_vec1::<f32>().unwrap()), (DType::BF16, vec![0.1]));
}

#[test]
fn a_partial_load_initializes_what_is_missing_as_its_layer_asks() {
    let source = ModuleRecord::from(small(&[("fc.weight", &[3, 2])]));
    let model = |builder: VarBuilder| {
        candle_nn::linear_no_bias(2, 3, builder.pp("fc"))?;
        candle_nn::layer_norm(3, 1e-5, builder.pp("norm"))
    };
    assert_eq!(refusal(Loader::new(&source).build(DType::F32, &Cpu, model)).missing, ["norm.weight", "norm.bias"]);
    let (norm, _) = Loader::new(source.allow_partial(true)).build(DType::F32, &Cpu, model).unwrap();
    assert_eq!(norm.weight().to_vec1::<f32>().unwrap(), [1.0; 3]);
}

#[test]
fn a_failed_read_is_an_error_even_if_the_model_carries_on() {
    let cancelled = ModuleRecord::from(small(&[("a", &[1])])).cancel_on(Arc::new(AtomicBool::new(true)));
    let result = Loader::new(cancelled).build(DType::F32, &Cpu, |builder| Ok(builder.get(1, "a").ok()));
    assert!(matches!(result, Err(RecordError::Io(_))), "{result:?}");
}

#[test]
fn a_model_that_asks_differently_the_second_time_is_an_error() {
    let loader = Loader::new(small(&[("a", &[1]), ("b", &[1])]));
    let by_value = |builder: VarBuilder| {
        let is_on = builder.get(1, "a")?.to_vec1::<f32>()? == [1.0];
        is_on.then(|| builder.get(1, "b")).transpose()
    };
    let error = loader.build(DType::F32, &Cpu, by_value).unwrap_err().to_string();
    assert!(error.contains("requested `b` differently"), "{error}");
}

#[test]
fn burns_layout_is_refused() {
    let result = llama(Loader::new(fixture(Rules::new().convention("*", Convention::Burn))));
    assert!(result.unwrap_err().to_string().contains("laid out for Burn"));
}

#[test]
fn a_quantized_layer_is_dequantized_unless_the_model_takes_its_parts() {
    let mut checkpoint = Checkpoint::new();
    let codes = tensorkeep::Tensor::from(TensorData::from_vec(vec![2f32, -4.0], [1, 2]).unwrap());
    checkpoint.insert("fc.weight", codes.cast(tensorkeep::DType::F8E4M3).unwrap()).unwrap();
    checkpoint.insert("fc.weight_scale", TensorData::from_vec(vec![0.25f32], [1]).unwrap()).unwrap();
    let loader = Loader::new(checkpoint);

    let (weight, _) = loader.build(DType::F32, &Cpu, |builder| builder.get((1, 2), "fc.weight")).unwrap();
    assert_eq!(weight.to_vec2::<f32>().unwrap(), [[0.5, -1.0]]);
    let parts = |builder: VarBuilder| builder.get(1, "fc.weight_scale").and(builder.get((1, 2), "fc.weight"));
    assert_eq!(loader.build(DType::F32, &Cpu, parts).unwrap().0.to_vec2::<f32>().unwrap(), [[2.0, -4.0]]);
}

#[test]
fn gemmas_norms_get_their_one_only_for_a_model_that_says_its_own_are_plain() {
    let gemma = concat!(env!("CARGO_MANIFEST_DIR"), "/../tensorkeep-burn/tests/fixtures/ports/gemma3");
    let loader = Loader::new(Checkpoint::open(gemma).unwrap().apply(&Rules::new().keep("model.norm.*")).unwrap());
    let own = |builder: VarBuilder| builder.get(16, "model.norm.weight");
    let (stored, _) = loader.build(DType::F32, &Cpu, own).unwrap();

    let plain = |builder: VarBuilder| candle_nn::rms_norm(16, 1e-6, builder.pp("model.norm"));
    let (norm, _) = loader.plain_norms().build(DType::F32, &Cpu, plain).unwrap();
    assert_eq!(norm.into_inner().weight().to_vec1::<f32>().unwrap(), (stored + 1.0).unwrap().to_vec1::<f32>().unwrap());
}

/// Two layers of one shape, which run in the order of their `names`.
fn two_layers(builder: &VarBuilder<'_>, names: [&str; 2]) -> candle_core::Result<Vec<Linear>> {
    names.iter().map(|name| candle_nn::linear_no_bias(32, 32, builder.pp(name))).collect()
}

fn in_turn(layers: &[Linear], x: &Tensor) -> candle_core::Result<Tensor> {
    x.through("first", |x| layers[0].forward(x))?.apply(&layers[1])
}

#[test]
fn a_check_settles_doubts_by_running() {
    let source = fixture(Rules::new().subtree("model.layers.0.self_attn").keep("{q,o}_proj.*").as_is("*"));
    let original = |builder: VarBuilder<'_>| two_layers(&builder, ["q_proj", "o_proj"]);
    let (original, _) = Loader::new(&source).build(DType::F32, &Cpu, original).unwrap();
    let x = TensorData::from_vec((0..96).map(|n| (n as f32).sin()).collect(), [3, 32]).unwrap();
    let inputs = Trace::of_inputs([("x", x)]);
    let x = trace::input(&inputs, "x", &Cpu).unwrap();
    let reference = trace::record(&inputs, || in_turn(&original, &x)).unwrap();
    let output = |layers: &[Linear]| in_turn(layers, &x).unwrap().to_vec2::<f32>().unwrap();

    for names in [["left", "right"], ["right", "left"]] {
        let build = |builder: VarBuilder<'_>| two_layers(&builder, names);
        let built = Loader::new(&source).build_checked(DType::F32, &Cpu, build, &reference, |it| in_turn(it, &x));
        assert_eq!(output(&built.unwrap().0), output(&original));

        let map = VarMap::new();
        let layers = build(VarBuilder::from_varmap(&map, DType::F32, &Cpu)).unwrap();
        let before = output(&layers);
        let error = map.load_checked(&source, &reference, || in_turn(&layers, &x)?.relu()).unwrap_err();
        assert!(error.to_string().contains("the first layer that differs is `(model)`"), "{error}");
        assert_eq!(output(&layers), before);
        drop(map.load_checked(&source, &reference, || in_turn(&layers, &x)).unwrap());
        assert_eq!(output(&layers), output(&original));
    }
}
