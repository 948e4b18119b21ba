//! Reading whole tensors into memory.

use alloc::{sync::Arc, vec::Vec};

use hashbrown::HashMap;

use super::{
    announce::announce,
    fill::{self, Job},
    lent,
    paced::{self, OnRead},
    tally::Tally,
};
use crate::{
    base::Result,
    tensor::{Body, Buffer, Content, Tensor, TensorData},
};

/// Whether the values may keep pointing into a source that is in memory or mapped.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Ownership {
    #[default]
    MayBorrow,
    Owned,
}

/// How far one tensor's values have got.
enum State {
    Ready(TensorData),
    /// Where they are stored, and yet to be checked.
    Lent(Buffer),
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
    let mut states = plan(tensors, ownership)?;
    let (mut lent, mut jobs, mut without_reading) = (Vec::new(), Vec::new(), 0);
    for (state, &tensor) in states.iter_mut().zip(tensors) {
        match state {
            State::Lent(buffer) => lent.push((tensor, buffer.bytes())),
            State::Filling(buffer) => jobs.push(Job { tensor, start: 0, output: buffer.owned_bytes(), is_fresh: true }),
            _ => without_reading += tensor.byte_len(),
        }
    }
    match on_read {
        Some(on_read) => {
            on_read(without_reading)?;
            lent::check(&lent, tally, on_read)?;
            paced::run(jobs.into_iter(), tally, on_read)?;
        }
        None => {
            lent::check(&lent, tally, &mut |_| Ok(()))?;
            tally.merge(fill::run(&mut jobs)?)?;
        }
    }

    let mut values: Vec<TensorData> = Vec::with_capacity(tensors.len());
    for (state, tensor) in states.into_iter().zip(tensors) {
        values.push(match state {
            State::Ready(data) => data,
            State::Lent(buffer) | State::Filling(buffer) => TensorData::new(tensor.dtype, &tensor.shape, buffer)?,
            State::SameAs(first) => values[first].clone(),
        });
    }
    Ok(values)
}

/// Decides where each tensor's values will be, and allocates for those that have to be read.
fn plan(tensors: &[&Tensor], ownership: Ownership) -> Result<Vec<State>> {
    let may_borrow = ownership == Ownership::MayBorrow;
    #[cfg(feature = "std")]
    let mut mapped = if may_borrow { lent::map(tensors)? } else { Vec::new() }.into_iter();
    let mut first_with = HashMap::with_capacity(tensors.len());
    let mut states = Vec::with_capacity(tensors.len());
    for (index, tensor) in tensors.iter().enumerate() {
        tensor.check_readable()?;
        let in_place = if may_borrow { in_memory(tensor) } else { None };
        #[cfg(feature = "std")]
        let in_place = mapped.next().flatten().map(lend).or(in_place);

        let first = tensor.exact_identity().map_or(index, |identity| *first_with.entry(identity).or_insert(index));
        let state = if first != index {
            State::SameAs(first)
        } else if let Some(state) = in_place {
            state
        } else {
            announce(tensor);
            let buffer = Buffer::zeroed(tensor.dtype, tensor.byte_len() as usize);
            State::Filling(buffer.map_err(|error| error.at_tensor(&tensor.name))?)
        };
        states.push(state);
    }
    Ok(states)
}

/// The values where they already are, if they are in memory, in order and aligned.
fn in_memory(tensor: &Tensor) -> Option<State> {
    let bytes = tensor.unpacked();
    let Body::View(view) = &bytes.body else { return None };
    if !view.is_plain(&bytes.shape) || tensor.byte_len() == 0 {
        return None;
    }
    match &view.storage.content {
        Content::Memory(data) if data.dtype() == tensor.dtype && data.shape() == tensor.shape() => {
            Some(State::Ready(data.clone()))
        }
        Content::Stored { window, .. } if window.as_bytes().is_some() && !tensor.is_misaligned() => {
            tensor.stored_plainly().map(lend)
        }
        _ => None,
    }
}

fn lend(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> State {
    State::Lent(Buffer::Shared(Arc::new(owner)))
}
