//! Carrying on from PyTorch's optimizers, against the weights that PyTorch's next step gave.

use burn::{
    module::Module,
    nn::{Linear, LinearConfig, LinearLayout, transformer::*},
    optim::{AdamConfig, AdamWConfig, GradientsParams, ModuleOptimizer},
    tensor::{Tensor, TensorData},
};
use tensorkeep::{Checkpoint, ModuleRecord, Rules};
use tensorkeep_burn::{Weights, training::TorchAdam};

use crate::support::*;

#[derive(Module, Debug)]
struct Net {
    encoder: TransformerEncoder,
    head: Linear,
}

fn runs() -> Checkpoint {
    Checkpoint::from_bytes(include_bytes!("../fixtures/adam.pt")).unwrap()
}

fn part(path: &str) -> Checkpoint {
    runs().apply(&Rules::new().subtree(path)).unwrap()
}

fn state_of(case: &str) -> TorchAdam {
    TorchAdam::at(&runs(), &format!("{case}.optimizer")).unwrap()
}

fn loaded(case: &str) -> (Net, ModuleRecord) {
    let device = cpu().autodiff();
    let mut net = Net {
        encoder: TransformerEncoderConfig::new(WIDTH, 8, 2, 2).with_norm_first(true).with_dropout(0.0).init(&device),
        head: LinearConfig::new(WIDTH, WIDTH).with_layout(LinearLayout::Col).init(&device),
    };
    let weights =
        ModuleRecord::from(part(&format!("{case}.model"))).apply(&Rules::new().rename("^body", "encoder")).unwrap();
    let _ = net.load_weights_from(&weights).unwrap();
    (net, weights)
}

/// How far any weight is from PyTorch's after one more step.
fn error_after_step(case: &str, state: Option<TorchAdam>, mut optimizer: ModuleOptimizer) -> f32 {
    let (net, weights) = loaded(case);
    if let Some(state) = state {
        optimizer = optimizer.load_record(state.to_record(&net, &weights).unwrap());
    }
    let input = runs().tensor("input").unwrap().read().unwrap();
    let input = TensorData::new(input.to_vec::<f32>().unwrap(), input.shape().to_vec());
    let input = TransformerEncoderInput::new(Tensor::from_data(input, &cpu().autodiff()));
    let loss = net.head.forward(net.encoder.forward(input)).square().mean();
    let gradients = GradientsParams::from_grads(loss.backward(), &net);
    let stepped = optimizer.step(0.01, net, gradients).to_checkpoint_like(&weights).unwrap();

    let values = |checkpoint: Checkpoint| {
        checkpoint.read_all().unwrap().into_values().flat_map(|data| data.into_vec::<f32>().unwrap())
    };
    let pairs = values(stepped).zip(values(part(&format!("{case}.next"))));
    pairs.map(|(ours, theirs)| (ours - theirs).abs()).max_by(f32::total_cmp).unwrap()
}

fn adam() -> AdamConfig {
    AdamConfig::new().with_epsilon(1e-3)
}

#[test]
fn the_next_step_is_pytorchs() {
    let cases = [
        ("adam", adam().init()),
        ("named_amsgrad", adam().with_amsgrad(true).init()),
        ("adamw_by_rank", AdamWConfig::new().with_epsilon(1e-3).with_weight_decay(0.1).init()),
    ];
    for (case, optimizer) in cases {
        let error = error_after_step(case, Some(state_of(case)), optimizer);
        assert!(error < 1e-5, "{case}: {error}");
    }
    assert!(error_after_step("adam", None, adam().init()) > 1e-3);
}

#[test]
fn parameters_that_shapes_do_not_identify_must_be_named() {
    let (net, weights) = loaded("by_layer");
    let refusal = state_of("by_layer").to_record(&net, &weights).err().unwrap().to_string();
    assert!(refusal.contains("could be `body.layers.0.") && refusal.contains("TorchAdam::named"), "{refusal}");

    let model = part("by_layer.model");
    let names = ["body.layers.1.", "body.layers.0.", "head."].into_iter().flat_map(|prefix| {
        model.tensors().iter().map(|tensor| tensor.name()).filter(move |name| name.starts_with(prefix))
    });
    assert!(error_after_step("by_layer", Some(state_of("by_layer").named(names).unwrap()), adam().init()) < 1e-5);
}

#[test]
fn a_sorted_file_does_not_show_the_order() {
    let sorted = ModuleRecord::from(anonymous(&part("adam.model"))).apply(&Rules::new().rename("^body", "encoder"));
    let refusal = state_of("adam").to_record(&loaded("adam").0, sorted.unwrap()).err().unwrap().to_string();
    assert!(refusal.contains("only PyTorch's own files"), "{refusal}");
}
