//! Reading whole tensors into memory.

use alloc::{sync::Arc, vec::Vec};

use hashbrown::HashMap;

use super::{
    announce::announce,
    fill::{self, Job},
    paced::{self, OnRead},
    tally::Tally,
};
use crate::{
    base::Result,
    tensor::{Body, Buffer, Content, Tensor, TensorData},
};

/// Whether the values may keep pointing into a source that is in memory.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Ownership {
    #[default]
    MayBorrow,
    Owned,
}

/// How far one tensor's values have got.
enum State {
    Ready(TensorData),
    Filling(Buffer),
    SameAs(usize),
}

/// The values of each tensor. Tensors that view the same elements share memory.
pub(super) fn read_many(
    tensors: &[&Tensor],
    ownership: Ownership,
    tally: &mut Tally,
    on_read: Option<OnRead<'_>>,
) -> Result<Vec<TensorData>> {
    let mut first_with = HashMap::with_capacity(tensors.len());
    let mut states = Vec::with_capacity(tensors.len());
    for (index, tensor) in tensors.iter().enumerate() {
        tensor.check_readable()?;
        let first = tensor.exact_identity().map_or(index, |identity| *first_with.entry(identity).or_insert(index));
        let state = if first != index {
            State::SameAs(first)
        } else if let Some(data) = without_copy(tensor, ownership, tally)? {
            State::Ready(data)
        } else {
            announce(tensor);
            let buffer = Buffer::zeroed(tensor.dtype, tensor.byte_len() as usize);
            State::Filling(buffer.map_err(|error| error.at_tensor(&tensor.name))?)
        };
        states.push(state);
    }

    let ready = states.iter().zip(tensors).filter(|(state, _)| !matches!(state, State::Filling(_)));
    let without_reading = ready.map(|(_, tensor)| tensor.byte_len()).sum();

    let jobs = states.iter_mut().zip(tensors).filter_map(|(state, &tensor)| match state {
        State::Filling(buffer) => Some(Job { tensor, start: 0, output: buffer.owned_bytes(), is_fresh: true }),
        _ => None,
    });
    match on_read {
        Some(on_read) => {
            on_read(without_reading)?;
            paced::run(jobs, tally, on_read)?;
        }
        None => tally.merge(fill::run(&mut jobs.collect::<Vec<_>>())?)?,
    }

    let mut values: Vec<TensorData> = Vec::with_capacity(tensors.len());
    for (state, tensor) in states.into_iter().zip(tensors) {
        values.push(match state {
            State::Ready(data) => data,
            State::Filling(buffer) => TensorData::new(tensor.dtype, &tensor.shape, buffer)?,
            State::SameAs(first) => values[first].clone(),
        });
    }
    Ok(values)
}

impl Tensor {
    /// Whether it lies in memory, in order, where its type can't be read from.
    #[doc(hidden)]
    pub fn is_misaligned(&self) -> bool {
        let Body::View(view) = &self.body else { return false };
        let Content::Stored { window, .. } = &view.storage.content else { return false };
        let start = window.as_bytes().and_then(|bytes| bytes.get(view.offset as usize..));
        view.is_plain(&self.shape) && self.byte_len() > 0 && start.is_some_and(|start| !self.is_aligned_at(start))
    }

    fn is_aligned_at(&self, bytes: &[u8]) -> bool {
        bytes.as_ptr().addr().is_multiple_of(self.dtype.component().width())
    }
}

/// The values where they already are, if they are in memory, in order and aligned.
fn without_copy(tensor: &Tensor, ownership: Ownership, tally: &mut Tally) -> Result<Option<TensorData>> {
    let bytes = tensor.unpacked();
    let Body::View(view) = &bytes.body else { return Ok(None) };
    if !view.is_plain(&bytes.shape) || ownership == Ownership::Owned || tensor.byte_len() == 0 {
        return Ok(None);
    }
    match &view.storage.content {
        Content::Memory(data) if data.dtype() == tensor.dtype && data.shape() == tensor.shape() => {
            Ok(Some(data.clone()))
        }
        Content::Stored { window, .. } if window.as_bytes().is_some() => {
            let window = window.slice(view.offset, tensor.byte_len())?;
            let Some(bytes) = window.as_bytes().filter(|bytes| tensor.is_aligned_at(bytes)) else { return Ok(None) };
            tally.record(&view.storage, &tensor.name, view.offset, bytes)?;
            TensorData::new(tensor.dtype, &tensor.shape, Buffer::Shared(Arc::new(window))).map(Some)
        }
        _ => Ok(None),
    }
}
