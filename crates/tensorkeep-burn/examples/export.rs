//! Exports a Burn model for PyTorch as `FOLDER/model.pt`, with an input and its output in `FOLDER/sample.pt`.

use std::{error::Error, path::PathBuf};

use burn::{
    module::{Module, ModuleMapper, Param},
    nn::{
        BiLstm, BiLstmConfig, Linear, LinearConfig, PRelu, PReluConfig,
        conv::{Conv1d, Conv1dConfig},
        gru::{Gru, GruConfig},
        norm::{BatchNormConfig, Normalization, NormalizationConfig},
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    tensor::{Device, Distribution, Tensor},
};
use tensorkeep::{Checkpoint, TensorData};
use tensorkeep_burn::Weights;

const STEPS: usize = 4;
const WIDTH: usize = 6;

#[derive(Module, Debug)]
struct Model {
    conv: Conv1d,
    norm: Normalization,
    activation: PRelu,
    lstm: BiLstm,
    gru: Gru,
    encoder: TransformerEncoder,
    head: Linear,
}

impl Model {
    fn new(device: &Device) -> Self {
        Self {
            conv: Conv1dConfig::new(STEPS, STEPS, 1).init(device),
            norm: NormalizationConfig::Batch(BatchNormConfig::new(STEPS)).init(device),
            activation: PReluConfig::new().with_num_parameters(STEPS).init(device),
            lstm: BiLstmConfig::new(WIDTH, WIDTH / 2, true).init(device),
            gru: GruConfig::new(WIDTH, WIDTH, true).init(device),
            encoder: TransformerEncoderConfig::new(WIDTH, 8, 2, 2).with_norm_first(true).init(device),
            head: LinearConfig::new(WIDTH, WIDTH).init(device),
        }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let x = self.activation.forward(self.norm.forward(self.conv.forward(x)));
        let x = self.gru.forward(self.lstm.forward(x, None).0, None);
        self.head.forward(self.encoder.forward(TransformerEncoderInput::new(x)))
    }
}

/// Stands in for training, so that no two norms are alike.
struct Shake;

impl ModuleMapper for Shake {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|tensor| tensor.random_like(Distribution::Uniform(-0.3, 0.3)) + tensor)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: export FOLDER")?);
    let device = Device::default();
    device.seed(0);
    let model = Model::new(&device).map(&mut Shake);
    model.export_weights(folder.join("model.pt"))?;

    let input = Tensor::random([2, STEPS, WIDTH], Distribution::Normal(0.0, 1.0), &device);
    let mut sample = Checkpoint::new();
    for (name, tensor) in [("input", input.clone()), ("output", model.forward(input))] {
        sample.insert(name, TensorData::from_vec(tensor.to_data().iter::<f32>().collect(), tensor.dims())?)?;
    }
    sample.save(folder.join("sample.pt"))?;
    Ok(())
}
