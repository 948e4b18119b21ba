//! Running a read in steps, for a caller who follows it.

use alloc::vec::Vec;

use super::{
    fill::{self, Job},
    tally::Tally,
};
use crate::base::Result;

/// Bytes between reports: enough to keep every core busy.
const STEP: usize = 16 << 20;

/// Hears, on the reading thread, how many more bytes are in memory. An error stops the read.
pub(super) type OnRead<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

pub(super) fn run<'a>(jobs: impl Iterator<Item = Job<'a>>, tally: &mut Tally, on_read: OnRead<'_>) -> Result<()> {
    let mut pieces = jobs.flat_map(cut).peekable();
    while pieces.peek().is_some() {
        let (mut step, mut bytes) = (Vec::new(), 0);
        while let Some(piece) = pieces.next_if(|_| bytes < STEP) {
            bytes += piece.output.len();
            step.push(piece);
        }
        tally.merge(fill::run(&mut step)?)?;
        on_read(bytes as u64)?;
    }
    Ok(())
}

/// A transposed tensor stays whole, since each piece of it would go through all of its storage.
fn cut(Job { tensor, start, output, is_fresh }: Job<'_>) -> impl Iterator<Item = Job<'_>> {
    let len = if tensor.is_transposed() { output.len().max(1) } else { STEP };
    output.chunks_mut(len).enumerate().map(move |(index, output)| Job {
        tensor,
        start: start + (index * len) as u64,
        output,
        is_fresh,
    })
}
