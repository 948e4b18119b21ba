//! The fixture that `scripts/python -m burn_references` writes, and ways to compare with it.

use std::collections::BTreeMap;

use burn::{
    module::Module,
    nn::{Linear, LinearConfig},
    tensor::{Device, Tensor, TensorData, Tolerance},
};
use tensorkeep::{Checkpoint, Convention, DType, Format, RecordError, Report, Rules};
use tensorkeep_burn::Weights;

pub(crate) const STEPS: usize = 4;
pub(crate) const WIDTH: usize = 6;

pub(crate) fn cpu() -> Device {
    Device::default()
}

fn fixture() -> Checkpoint {
    Checkpoint::from_bytes(include_bytes!("../fixtures/layers.safetensors")).unwrap()
}

fn recorded(name: &str) -> TensorData {
    let data = fixture().tensor(name).unwrap().read().unwrap();
    TensorData::new(data.to_vec::<f32>().unwrap(), data.shape().to_vec())
}

pub(crate) fn input() -> Tensor<3> {
    Tensor::from_data(recorded("input"), &cpu())
}

/// A case's `state_dict`, known to be PyTorch's.
pub(crate) fn weights(case: &str) -> Checkpoint {
    fixture().apply(&Rules::new().subtree(format!("{case}.weights"))).unwrap()
}

/// The same tensors in a safetensors file that doesn't say where they come from.
pub(crate) fn anonymous(checkpoint: &Checkpoint) -> Checkpoint {
    let mut bare = Checkpoint::new();
    checkpoint.tensors().iter().for_each(|tensor| bare.insert(tensor.name(), tensor.read().unwrap()).unwrap());
    let bare = Checkpoint::from_bytes(bare.to_bytes(Format::Safetensors).unwrap()).unwrap();
    assert_eq!(bare.convention(), None);
    bare
}

#[track_caller]
pub(crate) fn assert_output(case: &str, output: Tensor<3>) {
    output.into_data().assert_approx_eq::<f32>(&recorded(&format!("{case}.output")), Tolerance::absolute(1e-4));
}

/// Loads a case, and expects PyTorch's output from the model and PyTorch's names and bits from its export.
#[track_caller]
pub(crate) fn assert_round_trip<M: Module>(case: &str, mut model: M, forward: impl Fn(&M, Tensor<3>) -> Tensor<3>) {
    let mut weights = weights(case);
    let report = model.load_weights_from(&weights).unwrap();
    assert_output(case, forward(&model, input()));
    weights.retain(|tensor| !report.dropped.iter().any(|name| name == tensor.name()));
    assert_eq!(contents(&model.to_checkpoint(Convention::PyTorch).unwrap()), contents(&weights));
}

pub(crate) type Contents = BTreeMap<String, (DType, Vec<usize>, Vec<u8>)>;

pub(crate) fn contents(checkpoint: &Checkpoint) -> Contents {
    let tensors = checkpoint.read_all().unwrap().into_iter();
    tensors.map(|(name, data)| (name, (data.dtype(), data.shape().to_vec(), data.as_bytes().to_vec()))).collect()
}

/// The parameters as Burn itself records them.
pub(crate) fn state(model: &impl Module) -> Contents {
    contents(&Checkpoint::from_bytes(model.clone().into_record().into_bytes().unwrap().to_vec()).unwrap())
}

#[track_caller]
pub(crate) fn refusal(result: Result<Report, RecordError>) -> Report {
    match result {
        Err(RecordError::Validation(report)) => *report,
        other => panic!("expected a refusal, and got {other:?}"),
    }
}

pub(crate) fn square(device: &Device) -> Linear {
    LinearConfig::new(WIDTH, WIDTH).init(device)
}

#[derive(Module, Debug)]
pub(crate) struct Mlp {
    pub(crate) up: Linear,
    pub(crate) down: Linear,
    pub(crate) mix: Linear,
}

impl Mlp {
    pub(crate) fn new(device: &Device) -> Self {
        let (up, down) = (LinearConfig::new(WIDTH, 8).init(device), LinearConfig::new(8, WIDTH).init(device));
        Self { up, down, mix: square(device) }
    }

    pub(crate) fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        self.mix.forward(self.down.forward(self.up.forward(x)))
    }
}
