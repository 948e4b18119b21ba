//! Trains with Adam and a schedule, and resumes wherever the last run in the folder stopped.
//!
//!     cargo run -p tensorkeep-burn --features training --example resume -- FOLDER
//!
//! Without a folder it shows that a run which is killed again and again ends with the weights of an unbroken one.

mod support;

use std::{env, error::Error, path::Path};

use burn::{
    module::Module,
    nn::{Initializer, Linear, LinearConfig},
    optim::{AdamConfig, GradientsParams, lr_scheduler::exponential::ExponentialLrSchedulerConfig},
    tensor::{Device, Tensor, activation::tanh},
};
use tensorkeep::{Best, Checkpointer, Convention, Parts};
use tensorkeep_burn::{
    Weights,
    training::{load_optimizer, load_scheduler, save_optimizer, save_scheduler},
};

const STEPS: u64 = 40;

#[derive(Module, Debug)]
struct Net {
    hidden: Linear,
    output: Linear,
}

fn new_model(device: &Device) -> Net {
    let layer = |inputs, outputs| {
        LinearConfig::new(inputs, outputs).with_initializer(Initializer::Constant { value: 0.1 }).init(device)
    };
    Net { hidden: layer(2, 8), output: layer(8, 1) }
}

fn train(folder: &Path) -> Result<(), Box<dyn Error>> {
    let device = Device::default().autodiff();
    let (mut model, mut optimizer) = (new_model(&device), AdamConfig::new().init());
    let mut scheduler = ExponentialLrSchedulerConfig::new(0.1, 0.95).init()?;
    let mut checkpointer = Checkpointer::open(folder)?.keep_last(2).keep_best(Best::Lowest);

    let mut start = 0;
    if let Some(step) = checkpointer.latest()? {
        step.passed_over().iter().for_each(|damage| eprintln!("skipped a damaged step: {damage}"));
        println!("{}", model.load_weights_from(step.tensors("model")?)?);
        optimizer = optimizer.load_record(load_optimizer(step.tensors("optimizer")?, &model)?);
        scheduler = scheduler.load_record(load_scheduler(step.tensors("scheduler")?)?);
        start = step.number() + 1;
    }

    for step in start..STEPS {
        let x = step as f32 / 7.0;
        let input = Tensor::<2>::from_floats([[x.sin(), x.cos()], [1.0, -x.sin()]], &device);
        let error = model.output.forward(tanh(model.hidden.forward(input))) - x.sin();
        let loss = (error.clone() * error).mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(scheduler.step(), model, gradients);

        let parts = Parts::new()
            .tensors("model", model.to_checkpoint(Convention::Burn)?)
            .tensors("optimizer", save_optimizer(&optimizer)?)
            .tensors("scheduler", save_scheduler(scheduler.to_record())?)
            .metric(loss.into_scalar::<f32>().into());
        checkpointer.save_in_background(step, parts)?;
        println!("saving step {step}");
    }
    checkpointer.wait()?;
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    if let Some(folder) = env::args_os().nth(1) {
        return train(folder.as_ref());
    }
    let broken = support::killing::compare_with_unbroken()?;

    let state = Checkpointer::open(&broken)?.latest()?.ok_or("no step")?;
    let refusal =
        load_optimizer(state.tensors("optimizer")?, &new_model(&Device::default())).err().ok_or("accepted")?;
    println!("without loading the model first: {refusal}");
    Ok(())
}
