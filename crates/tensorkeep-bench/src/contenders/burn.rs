//! A PyTorch file into Burn's `Linear` layers.

use std::path::Path;

use anyhow::{Result, ensure};
use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::tensor::Device;
use burn_store::{ModuleSnapshot, PytorchStore};
use tensorkeep::Checkpoint;
use tensorkeep_burn::Weights;

use super::{Contender, open_mapped};
use crate::clock::{Sample, timed};

const MIB: f64 = (1 << 20) as f64;

pub(crate) const OURS: Contender = Contender::ours(|input| load(input, |model| Ok(model.load_weights(input)?)));

pub(crate) const MAPPED: Contender =
    Contender::new("tensorkeep, mmap", |input| load(input, |model| Ok(model.load_weights_from(open_mapped(input)?)?)));

pub(crate) const STORE: Contender = Contender::peer("burn-store 0.22", |input| {
    load(input, |model| Ok(model.load_from(&mut PytorchStore::from_file(input))?))
})
.slow();

#[derive(Module, Debug)]
struct Model {
    layers: Vec<Linear>,
}

fn load<Report>(input: &Path, load: impl FnOnce(&mut Model) -> Result<Report>) -> Result<Sample> {
    let (checkpoint, device) = (Checkpoint::open(input)?, Device::default());
    let stored = checkpoint.tensors();
    let linear = |shape: &[usize]| LinearConfig::new(shape[1], shape[0]).with_bias(false).init(&device);
    let mut model = Model { layers: stored.iter().map(|weight| linear(weight.shape())).collect() };

    // Burn can put a read off until a tensor's first use, so the clock runs until each layer has given up values.
    let (columns, sample) = timed(|| {
        load(&mut model)?;
        Ok(model.layers.iter().map(|layer| layer.weight.val().narrow(1, 0, 1).into_data()).collect::<Vec<_>>())
    })?;

    let model_mib = stored.iter().map(|weight| weight.byte_len() as f64 / MIB).sum::<f64>();
    let is_in_memory = sample.peak_mib.is_none_or(|peak| peak >= model_mib);
    ensure!(is_in_memory, "the weights were not in memory when the clock stopped");
    for (column, weight) in columns.iter().zip(stored) {
        let row_len = weight.shape()[1] * size_of::<f32>();
        ensure!(column.as_bytes() == &weight.read()?.as_bytes()[..row_len], "{} loaded wrongly", weight.name());
    }
    Ok(sample)
}
