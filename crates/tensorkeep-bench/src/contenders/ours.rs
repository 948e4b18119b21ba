//! tensorkeep on its own.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use tensorkeep::{Checkpoint, DType, Rules, Tensor, TensorData};

use super::{Contender, check_total, open_mapped};
use crate::clock::{Sample, timed};

pub(crate) const OPEN: Contender = Contender::ours(|input| Ok(timed(|| Ok(Checkpoint::open(input)?))?.1));
pub(crate) const READ: Contender = Contender::ours(|input| Ok(read(input, &Rules::new())?.1));
/// The checksums touch every page.
pub(crate) const MAP: Contender =
    Contender::new("tensorkeep, mmap", |input| Ok(timed(|| Ok(open_mapped(input)?.read_all()?))?.1));
pub(crate) const TO_F32: Contender = Contender::ours(|input| cast(input, DType::F32));
pub(crate) const TO_BF16: Contender = Contender::ours(|input| cast(input, DType::BF16));
pub(crate) const TO_F16: Contender = Contender::ours(|input| cast(input, DType::F16));
pub(crate) const TRANSPOSE: Contender = Contender::ours(|input| Ok(read(input, &Rules::new().transpose("*"))?.1));
pub(crate) const TO_SAFETENSORS: Contender = Contender::ours(|input| convert(input, "safetensors")).slow();
pub(crate) const TO_BURNPACK: Contender = Contender::ours(|input| convert(input, "bpk")).slow();

fn read(input: &Path, rules: &Rules) -> Result<(BTreeMap<String, TensorData>, Sample)> {
    let (tensors, sample) = timed(|| {
        let checkpoint = Checkpoint::open(input)?;
        Ok(if rules.is_empty() { checkpoint.read_all() } else { checkpoint.apply(rules)?.read_all() }?)
    })?;
    let elements = tensors.values().map(|data| data.shape().iter().product::<usize>()).sum();
    check_total(input, Tensor::element_count, elements)?;
    Ok((tensors, sample))
}

fn cast(input: &Path, dtype: DType) -> Result<Sample> {
    let (tensors, sample) = read(input, &Rules::new().cast(dtype))?;
    ensure!(tensors.values().all(|data| data.dtype() == dtype), "not every tensor became {dtype}");
    Ok(sample)
}

fn convert(input: &Path, extension: &str) -> Result<Sample> {
    let output = input.with_file_name("output").with_extension(extension);
    let (_, sample) = timed(|| Ok(Checkpoint::open(input)?.save(&output)?))?;
    let stored = Checkpoint::open(&output)?.tensors().iter().map(Tensor::element_count).sum();
    std::fs::remove_file(output)?;
    check_total(input, Tensor::element_count, stored)?;
    Ok(sample)
}
