//! Runs of a port beside a trace that Python recorded of the original.

use burn::{
    module::Module,
    nn::{BatchNorm, BatchNormConfig},
    tensor::Tensor,
};
use tensorkeep::{
    Convention, Ground, ModuleRecord, RecordError, Rules, TensorData,
    trace::{Cause, Trace},
};
use tensorkeep_burn::{
    Weights,
    trace::{self, Tap},
};

use super::{FIXTURES, Original, gpt_neox::NeoX, loaded};
use crate::support::{contents, cpu};

fn reference() -> Trace {
    tensorkeep::trace::open(format!("{FIXTURES}/gpt_neox.trace.safetensors")).unwrap()
}

fn run(model: &NeoX) -> Tensor<3> {
    model.forward(trace::input(&reference(), "0", &cpu()).unwrap())
}

fn source() -> ModuleRecord {
    Original::new("gpt_neox").checkpoint().into()
}

#[test]
fn the_first_layer_that_differs_is_named() {
    let (reference, mut model) = (reference(), loaded(NeoX::new(), &source().infer_rules(true)));
    let compared = |model: &NeoX| reference.compare(&trace::record(&reference, || run(model)).unwrap()).unwrap();
    assert!(compared(&model).first.is_none(), "{}", compared(&model));

    model.blocks[1].ffn.down.bias = None;
    let first = compared(&model).first.unwrap();
    assert_eq!((&*first.layer, first.cause), ("blocks.1.ffn", Some(Cause::ChannelOffset)));
}

#[test]
fn a_check_mends_names_that_mislead() {
    let exchange = Rules::new().rename("input_layernorm", "~").rename("post_attention_layernorm", "input_layernorm");
    let misleading = source().apply(&exchange.rename("~", "post_attention_layernorm")).unwrap();
    let (original, mut model) = (Original::new("gpt_neox"), NeoX::new());
    let report = model.load_checked(&misleading, &reference(), run).unwrap();
    assert!(report.grounds.iter().all(|&ground| ground == Ground::Checked));
    original.assert_output(run(&model));
    original.assert_output(run(&loaded(NeoX::new(), &misleading.apply(&report.inferred).unwrap())));
}

#[test]
fn a_model_that_computes_otherwise_keeps_even_its_statistics() {
    let norm = || BatchNormConfig::new(2).init(&cpu());
    let (trained, mut model) = (norm().map(&mut super::Tune), norm());
    let reference = Trace::of_inputs([("x", TensorData::from_vec(vec![1f32, 2., 3., 5., 8., 13.], [3, 2]).unwrap())]);
    let x: Tensor<2> = trace::input(&reference, "x", &cpu()).unwrap();
    let reference = trace::record(&reference, || trained.forward(x.clone()).tap("norm").tanh()).unwrap();

    let state = |model: &BatchNorm| model.to_checkpoint(Convention::Burn).unwrap();
    let before = contents(&state(&model));
    let run = |model: &BatchNorm| model.forward(x.clone()).tap("norm").sin().tap("wave");
    let Err(RecordError::Validation(report)) = model.load_checked(state(&trained), &reference, run) else { panic!() };
    assert!(report.to_string().contains("the first layer that differs is `wave`"), "{report}");
    assert_eq!(contents(&state(&model)), before);
}

#[test]
fn a_tap_does_nothing_unless_a_trace_is_recorded() {
    let unspeakable = std::fmt::from_fn(|_| unreachable!());
    let x = Tensor::<1>::ones([2], &cpu()).tap(&unspeakable).through(&unspeakable, |x| x * 2);
    assert_eq!(x.sum().into_scalar::<f32>(), 4.0);
}
