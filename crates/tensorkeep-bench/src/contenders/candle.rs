//! candle's readers, and a `VarBuilder` from either library.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use candle_core::quantized::gguf_file;
use candle_core::{DType, Device, Tensor, pickle, safetensors};
use candle_nn::VarBuilder;
use tensorkeep::Checkpoint;
use tensorkeep_candle::Weights;

use super::{Contender, check_total};
use crate::clock::{Sample, timed};

const NAME: &str = "candle 0.11";

pub(crate) const OPEN: Contender = Contender::peer(NAME, |input| {
    let (index, sample) = timed(|| Ok(pickle::PthTensors::new(input, None)?))?;
    check_total(input, |_| 1, index.tensor_infos().len())?;
    Ok(sample)
});

pub(crate) const READ_PT: Contender = Contender::peer(NAME, |input| {
    read(input, || Ok(pickle::read_all(input)?.into_iter().map(|(_, tensor)| tensor).collect()))
});

pub(crate) const READ_SAFETENSORS: Contender =
    Contender::peer(NAME, |input| read(input, || Ok(safetensors::load(input, &Device::Cpu)?.into_values().collect())));

pub(crate) const DEQUANTIZE_GGUF: Contender = Contender::peer(NAME, |input| {
    read(input, || {
        let mut file = File::open(input)?;
        let content = gguf_file::Content::read(&mut file)?;
        let names = content.tensor_infos.keys();
        names.map(|name| Ok(content.tensor(&mut file, name, &Device::Cpu)?.dequantize(&Device::Cpu)?)).collect()
    })
});

pub(crate) const OUR_BUILDER: Contender =
    Contender::ours(|input| build(input, || Ok(Weights::open(input)?.var_builder(DType::F32, &Device::Cpu))));

pub(crate) const PT_BUILDER: Contender =
    Contender::peer(NAME, |input| build(input, || Ok(VarBuilder::from_pth(input, DType::F32, &Device::Cpu)?)));

#[expect(unsafe_code, reason = "mapping is candle's fastest way to load safetensors")]
pub(crate) const SAFETENSORS_BUILDER: Contender = Contender::peer(NAME, |input| {
    // SAFETY: nothing changes an input once it has its name.
    build(input, || Ok(unsafe { VarBuilder::from_mmaped_safetensors(&[input], DType::F32, &Device::Cpu) }?))
});

/// Asks for each tensor in turn, as a model does.
fn build(input: &Path, open: impl FnOnce() -> Result<VarBuilder<'static>>) -> Result<Sample> {
    let model = Checkpoint::open(input)?;
    read(input, || {
        let builder = open()?;
        model.tensors().iter().map(|wanted| Ok(builder.get(wanted.shape(), wanted.name())?)).collect()
    })
}

fn read(input: &Path, work: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<Sample> {
    let (tensors, sample) = timed(work)?;
    check_total(input, tensorkeep::Tensor::element_count, tensors.iter().map(Tensor::elem_count).sum())?;
    Ok(sample)
}
