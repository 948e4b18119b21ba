//! Dequantizing, merging an adapter and averaging.

use std::path::Path;

use anyhow::{Result, ensure};
use tensorkeep::{Checkpoint, Rules, Tensor};

use super::Contender;
use crate::clock::{Sample, timed};
use crate::input::{self, Input};

const ADAPTER: &[Input] = &[input::ADAPTER];
const EXPERTS_ADAPTER: &[Input] = &[input::EXPERTS_ADAPTER];
const OTHER_MODELS: &[Input] = &[input::SAFETENSORS, input::BURNPACK];
const PLAIN: &str = "baseline: convert, and read the other inputs";

pub(crate) const DEQUANTIZE: Contender = Contender::ours(|input| {
    let (weights, sample) = timed(|| Ok(Checkpoint::open(input)?.apply(&Rules::new().dequantize())?.read_all()?))?;
    check_size(weights.values().map(|data| data.as_bytes().len() as u64).sum())?;
    Ok(sample)
});

pub(crate) const CONVERT_DEQUANTIZED: Contender =
    Contender::ours(|input| convert(input, &[], |model, _| Ok(model.apply(&Rules::new().dequantize())?))).slow();

pub(crate) const MERGE: Contender = Contender::ours(|input| convert(input, ADAPTER, merge)).slow();
pub(crate) const MERGE_EXPERTS: Contender = Contender::ours(|input| convert(input, EXPERTS_ADAPTER, merge)).slow();

pub(crate) const AVERAGE: Contender = Contender::ours(|input| {
    convert(input, OTHER_MODELS, |first, others| Ok(Checkpoint::average(&[&[first], others].concat())?))
})
.slow();

pub(crate) const WITHOUT_MERGING: Contender = Contender::new(PLAIN, |input| convert(input, ADAPTER, only_read)).slow();
pub(crate) const WITHOUT_MERGING_EXPERTS: Contender =
    Contender::new(PLAIN, |input| convert(input, EXPERTS_ADAPTER, only_read)).slow();
pub(crate) const WITHOUT_AVERAGING: Contender =
    Contender::new(PLAIN, |input| convert(input, OTHER_MODELS, only_read)).slow();

fn merge(base: Checkpoint, adapter: &[Checkpoint]) -> Result<Checkpoint> {
    Ok(base.apply(&Rules::new().lora(&adapter[0]))?)
}

fn only_read(first: Checkpoint, others: &[Checkpoint]) -> Result<Checkpoint> {
    for other in others {
        other.read_chunks(|_, _| tensorkeep::Result::<()>::Ok(()))?;
    }
    Ok(first)
}

/// Saves what `make` gives for the input and the others.
fn convert(
    input: &Path,
    others: &[Input],
    make: fn(Checkpoint, &[Checkpoint]) -> Result<Checkpoint>,
) -> Result<Sample> {
    let output = input.with_file_name("output.safetensors");
    let (_, sample) = timed(|| {
        let others = others.iter().map(|other| Ok(Checkpoint::open(other.path()?)?)).collect::<Result<Vec<_>>>()?;
        Ok(make(Checkpoint::open(input)?, &others)?.save(&output)?)
    })?;
    let stored = Checkpoint::open(&output)?.tensors().iter().map(Tensor::byte_len).sum();
    std::fs::remove_file(output)?;
    check_size(stored)?;
    Ok(sample)
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes == 1 << 30, "the result has {bytes} bytes, and not 1 GiB");
    Ok(())
}
