//! Trains with Burn's `Learner`, and resumes wherever the last run in the folder stopped.
//!
//!     cargo run -p tensorkeep-burn --features learner --example learner -- FOLDER
//!
//! Without a folder it shows that a run which is killed three times ends with the weights of an unbroken one.

mod support;

use std::{env, path::Path};

use burn::{
    data::{
        dataloader::{DataLoaderBuilder, batcher::Batcher},
        dataset::InMemDataset,
    },
    module::Module,
    nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear, LinearConfig},
    optim::{AdamConfig, lr_scheduler::exponential::ExponentialLrSchedulerConfig},
    tensor::{Device, Tensor, activation::tanh},
    train::{
        InferenceStep, Learner, RegressionOutput, SupervisedTraining, TrainOutput, TrainStep,
        checkpoint::{CheckpointingAction, CheckpointingStrategy, KeepLastNCheckpoints},
        metric::store::EventStoreClient,
    },
};
use tensorkeep::Checkpointer;
use tensorkeep_burn::learner::Resumable;

const EPOCHS: usize = 60;

#[derive(Module, Debug)]
struct Net {
    hidden: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    output: Linear,
}

impl InferenceStep for Net {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    fn step(&self, x: Tensor<2>) -> RegressionOutput {
        let hidden = self.dropout.forward(tanh(self.norm.forward(self.hidden.forward(x.clone()))));
        let (output, targets) = (self.output.forward(hidden), x.sin());
        RegressionOutput::new((output.clone() - targets.clone()).square().mean(), output, targets)
    }
}

impl TrainStep for Net {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    fn step(&self, x: Tensor<2>) -> TrainOutput<RegressionOutput> {
        let output = InferenceStep::step(self, x);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

struct Column;

impl Batcher<f32, Tensor<2>> for Column {
    fn batch(&self, items: Vec<f32>, device: &Device) -> Tensor<2> {
        Tensor::<1>::from_floats(&items[..], device).unsqueeze_dim(1)
    }
}

/// Dropout draws from the device's generator, whose state Burn can't save. So each epoch seeds it for the next, from
/// the one hook that Burn calls on the training thread between epochs.
struct Reseeding(KeepLastNCheckpoints, Device);

impl CheckpointingStrategy for Reseeding {
    fn checkpointing(&mut self, epoch: usize, events: &EventStoreClient) -> Vec<CheckpointingAction> {
        self.1.seed(epoch as u64);
        println!("saving epoch {epoch}");
        self.0.checkpointing(epoch, events)
    }
}

fn train(folder: &Path) -> support::Result {
    let device = Device::default().autodiff();
    let model = Net {
        hidden: LinearConfig::new(1, 8).init(&device),
        norm: BatchNormConfig::new(8).init(&device),
        dropout: DropoutConfig::new(0.2).init(),
        output: LinearConfig::new(8, 1).init(&device),
    };
    let learner = Learner::new(model, AdamConfig::new().init(), ExponentialLrSchedulerConfig::new(0.05, 0.99).init()?);
    let inputs = || InMemDataset::new((0..8).map(|index| index as f32 / 2.0).collect());
    let loader = || DataLoaderBuilder::new(Column).batch_size(4).build(inputs());

    let mut checkpointer = Checkpointer::open(folder)?;
    device.seed(checkpointer.latest()?.map_or(0, |step| step.number()));
    let result = SupervisedTraining::new(folder.join("logs"), loader(), loader())
        .num_epochs(EPOCHS)
        .with_checkpointing_strategy(Reseeding(KeepLastNCheckpoints::new(2), device))
        .with_checkpointer(checkpointer)?
        .launch(learner);
    result.error.map_or(Ok(()), |error| Err(error.to_string().into()))
}

fn main() -> support::Result {
    if let Some(folder) = env::args_os().nth(1) {
        return train(folder.as_ref());
    }
    let folder = support::killing::compare_with_unbroken()?;
    let steps = Checkpointer::open(&folder)?.steps()?;
    println!("the folder keeps the epochs {steps:?}");
    // A kill between a save and the removal that follows it leaves one more behind.
    assert!(steps.starts_with(&[EPOCHS as u64, EPOCHS as u64 - 1]) && steps.len() <= 5);
    Ok(())
}
