//! Reading tensors in order through a fixed amount of memory.

use alloc::vec::Vec;
use core::mem;

use super::{
    announce::announce,
    fill::{self, Job},
    tally::{Coverage, Tally},
};
use crate::{
    base::{Error, Result, memory, parallel},
    io::Rereading,
    tensor::Tensor,
};

const BATCH: u64 = 4 << 20;
/// Each batch of a transposed tensor takes a little from every stored row, so fewer and larger ones pay.
const TRANSPOSED_BATCH: u64 = 16 << 20;

/// The next bytes of one tensor. Each tensor has at least one chunk, and chunks hold whole elements.
pub(crate) struct Chunk<'a> {
    /// The tensor's place in the list.
    pub(crate) index: usize,
    /// Where `bytes` start in the tensor.
    pub(crate) start: u64,
    pub(crate) bytes: &'a [u8],
}

/// Hands `consume` all the bytes of `tensors`, reading one batch ahead. Returns how many values overflowed in casts.
///
/// A checksum can fail after some of its bytes were consumed.
pub(crate) fn stream<E: From<Error>>(
    tensors: &[&Tensor],
    coverage: Coverage,
    mut consume: impl FnMut(Chunk<'_>) -> Result<(), E>,
) -> Result<u64, E> {
    tensors.iter().try_for_each(|tensor| tensor.check_readable())?;
    tensors.iter().for_each(|tensor| announce(tensor));
    let mut tally = Tally::default();
    let (mut ready, mut next) = (Batch::default(), Batch::default());
    let mut position = (0, 0);
    let mut _rereading = None;
    loop {
        if let (index, 0) = position {
            let takes_passes = |tensor: &&&Tensor| tensor.byte_len() > TRANSPOSED_BATCH && tensor.is_transposed();
            _rereading = tensors.get(index).filter(takes_passes).map(|_| Rereading::begin());
        }
        let mut filled = Ok(Tally::default());
        let fill = || filled = next.fill(tensors, &mut position);
        parallel::overlap(|| ready.chunks().try_for_each(&mut consume), fill)?;
        tally.merge(filled?)?;
        if next.parts.is_empty() {
            return Ok(tally.settle(coverage)?);
        }
        mem::swap(&mut ready, &mut next);
    }
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// The tensor, start and length of each chunk in `bytes`.
    parts: Vec<(usize, u64, usize)>,
}

impl Batch {
    /// Reads on from byte `start` of tensor `index`, and moves them past what it read.
    fn fill(&mut self, tensors: &[&Tensor], (index, start): &mut (usize, u64)) -> Result<Tally> {
        self.parts.clear();
        let mut total = 0;
        while let Some(tensor) = tensors.get(*index) {
            let capacity = if tensor.is_transposed() { TRANSPOSED_BATCH } else { BATCH };
            let len = (tensor.byte_len() - *start).min(capacity);
            if total + len > capacity {
                break;
            }
            self.parts.push((*index, *start, len as usize));
            (total, *start) = (total + len, *start + len);
            if *start == tensor.byte_len() {
                (*index, *start) = (*index + 1, 0);
            }
        }
        if self.bytes.len() < total as usize {
            self.bytes = memory::zeroed(total as usize)?;
        }
        let mut free = &mut self.bytes[..];
        let jobs = self.parts.iter().map(|&(index, start, len)| {
            let output;
            (output, free) = mem::take(&mut free).split_at_mut(len);
            Job { tensor: tensors[index], start, output }
        });
        fill::run(&mut jobs.collect::<Vec<_>>())
    }

    fn chunks(&self) -> impl Iterator<Item = Chunk<'_>> {
        self.parts.iter().scan(&self.bytes[..], |rest, &(index, start, len)| {
            let bytes;
            (bytes, *rest) = rest.split_at(len);
            Some(Chunk { index, start, bytes })
        })
    }
}
