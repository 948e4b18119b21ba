//! Reading whole tensors into memory.

use alloc::{sync::Arc, vec::Vec};

use hashbrown::HashMap;

use super::{
    announce::announce,
    fill::{self, Job},
    tally::{Coverage, Tally},
};
use crate::{
    base::{Result, parallel, shape},
    tensor::{Body, Buffer, Content, Tensor, TensorData},
};

/// Whether the values may keep pointing into a source that is in memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ownership {
    MayBorrow,
    Owned,
}

impl Tensor {
    /// Reads the values, and no bytes that the tensor doesn't view, bar gaps of under a page between its elements.
    ///
    /// A checksum covers a whole storage, so it is checked if the tensor views all of its storage, as most do.
    /// [`Checkpoint::read_all`](crate::Checkpoint::read_all) checks the others too.
    pub fn read(&self) -> Result<TensorData> {
        Ok(read_many(&[self], Coverage::ViewedBytes, Ownership::MayBorrow)?.0.remove(0))
    }
}

enum Slot {
    Ready(TensorData),
    Filling(Buffer),
    SameAs(usize),
}

/// The values of each tensor, and how many overflowed in casts. Tensors that view the same elements share memory.
pub(crate) fn read_many(
    tensors: &[&Tensor],
    coverage: Coverage,
    ownership: Ownership,
) -> Result<(Vec<TensorData>, u64)> {
    let mut tally = Tally::default();
    let mut first_with = HashMap::with_capacity(tensors.len());
    let mut slots = Vec::with_capacity(tensors.len());
    for (index, tensor) in tensors.iter().enumerate() {
        tensor.check_readable()?;
        let first = tensor.exact_identity().map_or(index, |identity| *first_with.entry(identity).or_insert(index));
        let slot = if first != index {
            Slot::SameAs(first)
        } else if let Some(data) = without_copy(tensor, ownership, &mut tally)? {
            Slot::Ready(data)
        } else {
            announce(tensor);
            Slot::Filling(Buffer::Align1(Vec::new()))
        };
        slots.push(slot);
    }

    let mut unfilled: Vec<_> = (slots.iter_mut().zip(tensors))
        .filter_map(|(slot, &tensor)| if let Slot::Filling(buffer) = slot { Some((buffer, tensor)) } else { None })
        .collect();
    // Making a large buffer clears its first huge page, which is work enough to share.
    let any_large = tensors.iter().any(|tensor| tensor.byte_len() >= fill::TASK as u64);
    parallel::try_each(&mut unfilled, any_large, |(buffer, tensor)| {
        Buffer::zeroed(tensor.dtype, tensor.byte_len() as usize)
            .map(|zeroed| **buffer = zeroed)
            .map_err(|error| error.at_tensor(&tensor.name))
    })?;
    let jobs = unfilled.into_iter().map(|(buffer, tensor)| Job { tensor, start: 0, output: buffer.owned_bytes() });
    tally.merge(fill::run(&mut jobs.collect::<Vec<_>>())?)?;
    let overflows = tally.settle(coverage)?;

    let mut values: Vec<TensorData> = Vec::with_capacity(tensors.len());
    for (slot, tensor) in slots.into_iter().zip(tensors) {
        values.push(match slot {
            Slot::Ready(data) => data,
            Slot::Filling(buffer) => TensorData::new(tensor.dtype, &tensor.shape, buffer)?,
            Slot::SameAs(first) => values[first].clone(),
        });
    }
    Ok((values, overflows))
}

/// The values where they already are, if they are in memory, in order and aligned.
fn without_copy(tensor: &Tensor, ownership: Ownership, tally: &mut Tally) -> Result<Option<TensorData>> {
    let bytes = tensor.unpacked();
    let Body::View(view) = &bytes.body else { return Ok(None) };
    let plain = view.steps.is_empty() && shape::is_dense(&bytes.shape, &view.strides, view.stored.width());
    if !plain || ownership == Ownership::Owned || tensor.byte_len() == 0 {
        return Ok(None);
    }
    match &view.storage.content {
        Content::Memory(data) if data.dtype() == tensor.dtype && data.shape() == tensor.shape() => {
            Ok(Some(data.clone()))
        }
        Content::Stored { window, .. } => {
            let window = window.slice(view.offset, tensor.byte_len())?;
            let aligned = |bytes: &&[u8]| bytes.as_ptr().addr().is_multiple_of(tensor.dtype.component().width());
            let Some(bytes) = window.as_bytes().filter(aligned) else { return Ok(None) };
            tally.record(&view.storage, &tensor.name, view.offset, bytes)?;
            TensorData::new(tensor.dtype, &tensor.shape, Buffer::Shared(Arc::new(window))).map(Some)
        }
        _ => Ok(None),
    }
}
