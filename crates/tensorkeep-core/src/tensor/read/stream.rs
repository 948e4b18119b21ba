//! Reading tensors in order through a fixed amount of memory.

use alloc::vec::Vec;
use core::{array, mem, ops::Range};

use super::{
    announce::announce,
    fill::{self, Job},
    losses::CastLosses,
    tally::{Coverage, Tally},
};
use crate::{
    base::{Error, Progress, Result, Watch, memory, parallel},
    io::Rereading,
    tensor::Tensor,
};

const BATCH: usize = 4 << 20;
/// Each batch of a transposed tensor takes a little from every stored row, so fewer and larger ones pay.
const TRANSPOSED_BATCH: usize = 16 << 20;

/// The next bytes of one tensor. Each tensor has at least one chunk, and chunks hold whole elements.
pub struct Chunk<'a> {
    /// The tensor's place in the list.
    pub index: usize,
    /// Where `bytes` start in the tensor.
    pub start: u64,
    pub bytes: &'a [u8],
}

/// Hands `consume` all the bytes of `tensors`, reading one batch ahead. Returns what the casts lost.
///
/// A checksum can fail after some of its bytes were consumed.
pub fn stream<E: From<Error>>(
    tensors: &[&Tensor],
    coverage: Coverage,
    mut consume: impl FnMut(Chunk<'_>) -> Result<(), E>,
) -> Result<CastLosses, E> {
    side_by_side(tensors.as_chunks::<1>().0, coverage, |part, [bytes]| {
        let start = part.bytes_in(tensors[part.index]).start;
        consume(Chunk { index: part.index, start, bytes })
    })
}

/// The same elements of each tensor in a row. The elements of a packed type are taken to be its bytes.
pub struct Part {
    /// The row's place in the list.
    pub index: usize,
    pub elements: Range<usize>,
    pub is_last: bool,
}

impl Part {
    fn bytes_in(&self, tensor: &Tensor) -> Range<u64> {
        let width = tensor.dtype.width() as u64;
        self.elements.start as u64 * width..self.elements.end as u64 * width
    }

    fn len_in(&self, tensor: &Tensor) -> usize {
        self.elements.len() * tensor.dtype.width()
    }
}

/// Like [`stream`], for rows of tensors that have as many elements as each other, and are read in step.
pub fn side_by_side<const N: usize, E: From<Error>>(
    rows: &[[&Tensor; N]],
    coverage: Coverage,
    mut consume: impl FnMut(&Part, [&[u8]; N]) -> Result<(), E>,
) -> Result<CastLosses, E> {
    let tensors = rows.as_flattened();
    tensors.iter().try_for_each(|tensor| tensor.check_readable())?;
    // A column is usually one file, whose neighbouring tensors can then be fetched together.
    for column in 0..N {
        rows.iter().for_each(|row| announce(row[column]));
    }
    let total = tensors.iter().map(|tensor| tensor.byte_len()).fold(0, u64::saturating_add);
    let mut progress = Progress { done: 0, total };
    let watch = Watch::current();

    let mut cursor = Cursor { rows, index: 0, element: 0, rereading: None };
    let (mut ready, mut next) = (Batch::new(), Batch::new());
    let mut tally = Tally::default();
    loop {
        let mut filled = Ok(Tally::default());
        parallel::overlap(|| ready.hand_over(rows, &mut consume), || filled = next.fill(&mut cursor))?;
        progress.done += ready.len;
        watch.advance(progress)?;
        tally.merge(filled?)?;
        // Strips don't add up to a checksum, so that takes one more pass, best made while the bytes are still kept.
        if let Some((index, _kept)) = cursor.rereading.take_if(|(index, _)| *index < cursor.index) {
            rows[index].iter().try_for_each(|tensor| tally.settle_own_storages(tensor, coverage))?;
        }
        if next.parts.is_empty() {
            return Ok(tally.settle(coverage)?);
        }
        mem::swap(&mut ready, &mut next);
    }
}

/// The next element to read.
struct Cursor<'a, const N: usize> {
    rows: &'a [[&'a Tensor; N]],
    index: usize,
    element: usize,
    /// The row whose transposed tensor is taking several batches.
    rereading: Option<(usize, Rereading)>,
}

impl<const N: usize> Cursor<'_, N> {
    /// Moves past as many parts as one batch has room for.
    fn take_batch(&mut self, parts: &mut Vec<Part>) {
        let mut taken = 0;
        while let Some(row) = self.rows.get(self.index) {
            let is_transposed = row.iter().any(|tensor| tensor.is_transposed());
            let capacity = if is_transposed { TRANSPOSED_BATCH } else { BATCH };
            let width = row.iter().map(|tensor| tensor.dtype.width()).fold(1, usize::max);
            let remaining = row[0].unpacked().element_count() - self.element;
            // Cut elsewhere, a formula could read the same input for two batches, which spoils the running checksum.
            let room = capacity / width;
            let task = row[0].task().filter(|&task| task <= room).unwrap_or(1);
            let count = remaining.min(room - room % task);
            taken += count * width;
            if taken > capacity {
                return;
            }
            let is_last = count == remaining;
            parts.push(Part { index: self.index, elements: self.element..self.element + count, is_last });
            if !is_last {
                self.element += count;
                if is_transposed {
                    self.rereading.get_or_insert_with(|| (self.index, Rereading::begin()));
                }
                return;
            }
            self.index += 1;
            self.element = 0;
        }
    }
}

struct Batch<const N: usize> {
    parts: Vec<Part>,
    /// For each column, the parts' bytes end to end.
    buffers: [Vec<u8>; N],
    /// The bytes of all the parts.
    len: u64,
}

impl<const N: usize> Batch<N> {
    fn new() -> Self {
        Self { parts: Vec::new(), buffers: array::from_fn(|_| Vec::new()), len: 0 }
    }

    fn fill(&mut self, cursor: &mut Cursor<'_, N>) -> Result<Tally> {
        self.parts.clear();
        cursor.take_batch(&mut self.parts);
        self.len = 0;
        let mut jobs = Vec::with_capacity(N * self.parts.len());
        for (column, buffer) in self.buffers.iter_mut().enumerate() {
            let tensor_of = |part: &Part| cursor.rows[part.index][column];
            let len = self.parts.iter().map(|part| part.len_in(tensor_of(part))).sum();
            self.len += len as u64;
            if buffer.len() < len {
                *buffer = memory::zeroed(len)?;
            }
            let mut free = &mut buffer[..];
            for part in &self.parts {
                let tensor = tensor_of(part);
                let output = free.split_off_mut(..part.len_in(tensor)).expect("the buffer has room for every part");
                jobs.push(Job { tensor, start: part.bytes_in(tensor).start, output, is_fresh: false });
            }
        }
        fill::run(&mut jobs)
    }

    fn hand_over<E>(
        &self,
        rows: &[[&Tensor; N]],
        consume: &mut impl FnMut(&Part, [&[u8]; N]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut rest = self.buffers.each_ref().map(Vec::as_slice);
        for part in &self.parts {
            let bytes = array::from_fn(|column| {
                rest[column].split_off(..part.len_in(rows[part.index][column])).expect("the buffer holds every part")
            });
            consume(part, bytes)?;
        }
        Ok(())
    }
}
