//! What every format's reader is given.

use alloc::vec::Vec;

use crate::{
    checkpoint::Checkpoint,
    error::Result,
    limits::{Limits, budget},
    source::Window,
    tensor::Tensor,
};

/// How many times over a file's tensors may view its bytes before [`Limits::expanded_bytes`] starts to count.
const FREE_EXPANSION: u64 = 16;

/// The caller's choices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Opening {
    pub(crate) limits: Limits,
    pub(crate) checksums: bool,
}

impl Opening {
    /// The bytes of a header or other index.
    pub(crate) fn read_index(&self, index: &Window) -> Result<Vec<u8>> {
        budget!(self.limits, index_bytes).spend(index.len())?;
        index.to_vec()
    }

    /// Adds a tensor, within the limit on their number.
    pub(crate) fn add(&self, checkpoint: &mut Checkpoint, tensor: Tensor) -> Result<()> {
        budget!(self.limits, tensors).spend(checkpoint.tensors().len() as u64 + 1)?;
        checkpoint.push(tensor)
    }

    /// Refuses tensors that are far larger than the `stored` bytes that they come from. An encoding
    /// bounds its own expansion.
    pub(crate) fn check_expansion<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>, stored: u64) -> Result<()> {
        let sizes =
            tensors.into_iter().filter(|tensor| tensor.has_data() && tensor.encoding().is_none()).map(Tensor::byte_len);
        let excess = sizes.fold(0, u64::saturating_add).saturating_sub(stored.saturating_mul(FREE_EXPANSION));
        budget!(self.limits, expanded_bytes).spend(excess)
    }
}
