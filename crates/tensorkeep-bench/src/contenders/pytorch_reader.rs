//! Burn's reader of PyTorch files.

use pytorch_reader::PytorchReader;

use super::{Contender, check_total};
use crate::clock::timed;

pub(crate) const READ: Contender = Contender::peer("pytorch-reader 0.22", |input| {
    let (tensors, sample) = timed(|| {
        let reader = PytorchReader::new(input)?;
        Ok(reader.tensors().values().map(|tensor| tensor.read()).collect::<Result<Vec<_>, _>>()?)
    })?;
    check_total(input, |tensor| tensor.byte_len() as usize, tensors.iter().map(Vec::len).sum())?;
    Ok(sample)
});
