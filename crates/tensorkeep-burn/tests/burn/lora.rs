//! A PEFT adapter in Burn's LoRA layers, against what PEFT merges it to.

use burn::{
    module::{Lora, Module, ModuleMapper, Param},
    nn::{Embedding, EmbeddingConfig, Linear, LinearConfig, LinearLayout},
    tensor::{Distribution, Tensor},
};
use tensorkeep::{Checkpoint, Convention, ModuleRecord, Rotary, Rules};
use tensorkeep_burn::Weights;

use crate::support::*;

#[derive(Module, Debug)]
struct Net {
    embed: Embedding,
    query: Linear,
    key: Linear,
    value: Linear,
    mix: Linear,
    down: Linear,
    plain: Linear,
}

fn open(name: &str) -> Checkpoint {
    Checkpoint::open(format!("{}/tests/fixtures/lora/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The base goes through every kind of rule that factors must follow.
fn loaded() -> (Net, ModuleRecord) {
    let rules = Rules::new()
        .split("qkv", 0, ["query", "key", "value"])
        .rotary("{query,key}.*", Rotary::to_pairs(WIDTH))
        .convention("*", Convention::PyTorch)
        .convention("mix.*", Convention::Burn);
    let base = ModuleRecord::from(open("base.safetensors")).apply(&rules).unwrap();
    let device = cpu().autodiff();
    let mut net = Net {
        embed: EmbeddingConfig::new(5, WIDTH).init(&device),
        query: square(&device),
        key: square(&device),
        value: square(&device),
        mix: square(&device),
        down: LinearConfig::new(WIDTH, 4).with_layout(LinearLayout::Col).init(&device),
        plain: LinearConfig::new(4, 4).init(&device),
    };
    let _ = net.load_weights_from(&base).unwrap();
    (net, base)
}

#[track_caller]
fn assert_close(ours: &Checkpoint, expected: &Checkpoint) {
    let ours = ours.read_all().unwrap();
    for (name, expected) in expected.read_all().unwrap() {
        let mut pairs = ours[&name].as_slice::<f32>().unwrap().iter().zip(expected.as_slice::<f32>().unwrap());
        assert!(pairs.all(|(ours, expected)| (ours - expected).abs() < 1e-5), "{name}");
    }
}

#[test]
fn an_adapter_loads_as_trainable_layers_on_a_frozen_base() {
    let (mut net, base) = loaded();
    net.load_adapter(&open("adapter"), &base).unwrap();
    let down = net.down.weight.adapter().unwrap();
    assert!(down.a.dims() == [WIDTH, 3] && down.a.is_require_grad());
    assert!(net.plain.weight.adapter().is_none() && !net.plain.weight.is_require_grad());
    assert_close(&net.clone().materialize().to_checkpoint_like(&base).unwrap(), &open("merged.safetensors"));

    assert!(net.load_adapter(&open("adapter"), &base).unwrap_err().to_string().contains("already"));
}

/// Stands in for training.
struct Shake;

impl ModuleMapper for Shake {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if !param.is_require_grad() {
            return param;
        }
        param.map(|tensor| tensor.random_like(Distribution::Uniform(-1.0, 1.0)))
    }
}

#[test]
fn an_export_merges_to_what_the_model_computes_with() {
    let (fresh, base) = loaded();
    let mut from_peft = fresh.clone();
    from_peft.load_adapter(&open("adapter"), &base).unwrap();
    for net in [from_peft, fresh.apply_lora(Lora::new(2, 5.0))] {
        let (net, folder) = (net.map(&mut Shake), tempfile::tempdir().unwrap());
        net.export_adapter(&base, folder.path().join("new")).unwrap();
        let adapter = Checkpoint::open(folder.path().join("new")).unwrap();
        let layouts = Rules::new().convention("*", Convention::PyTorch).convention("mix.*", Convention::Burn);
        let merged = open("base.safetensors").apply(&layouts.lora(&adapter)).unwrap();
        assert_close(&merged, &net.materialize().to_checkpoint_like(&base).unwrap());
    }
}

#[test]
fn an_adapter_of_another_base_is_an_error() {
    let (mut mlp, base) = (Mlp::new(&cpu()), weights("mlp"));
    assert!(mlp.load_adapter(&open("adapter"), &base).unwrap_err().to_string().contains("no weight for it"));
    assert!(mlp.export_adapter(&base, "unwritten").unwrap_err().to_string().contains("no LoRA layers"));
}
