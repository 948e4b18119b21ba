//! Adding up a tensor's error while it is read, in any order and any number of times.

use std::{
    ops::{Add, Range},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tensorkeep_core::base::Result;

/// Sums of squares over some weights.
#[derive(Clone, Copy, Debug, Default)]
pub struct Squares {
    /// Of the weights themselves.
    pub weights: f64,
    /// Of their distances from what their codes decode to.
    pub errors: f64,
}

impl Add for Squares {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self { weights: self.weights + more.weights, errors: self.errors + more.errors }
    }
}

/// The error of one quantized tensor, which is measured as its blocks are made. Clones share the measurement.
#[derive(Clone, Debug)]
pub struct ErrorMeter(Arc<Mutex<Reading>>);

#[derive(Debug)]
struct Reading {
    squares: Squares,
    /// The blocks that no read has taken on, in order.
    unclaimed: Vec<Range<usize>>,
    /// How many blocks are not yet in `squares`.
    missing: usize,
}

impl ErrorMeter {
    pub(crate) fn new(block_count: usize) -> Self {
        let unclaimed = Vec::from_iter(Some(0..block_count));
        Self(Arc::new(Mutex::new(Reading { squares: Squares::default(), unclaimed, missing: block_count })))
    }

    /// `‖decoded − original‖ / ‖original‖` in the Euclidean norm, or 0 for a tensor of zeros.
    ///
    /// None until every block has been read.
    pub fn relative_error(&self) -> Option<f32> {
        let reading = self.lock();
        let Squares { weights, errors } = reading.squares;
        let error = if weights > 0.0 { (errors / weights).sqrt() } else { 0.0 };
        (reading.missing == 0).then_some(error as f32)
    }

    /// Has `encode` make all of `blocks`, in parts, and counts those parts that no other read has made.
    pub(crate) fn measure(
        &self,
        blocks: Range<usize>,
        mut encode: impl FnMut(Range<usize>) -> Result<Squares>,
    ) -> Result<()> {
        let claimed = self.lock().claim(&blocks);
        let mut done = blocks.start;
        for new in claimed {
            encode(done..new.start)?;
            let squares = encode(new.clone())?;
            let mut reading = self.lock();
            reading.squares = reading.squares + squares;
            reading.missing -= new.len();
            done = new.end;
        }
        encode(done..blocks.end)?;
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Reading> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reading {
    /// Takes on the parts of `blocks` that are still unclaimed, and returns them in order.
    fn claim(&mut self, blocks: &Range<usize>) -> Vec<Range<usize>> {
        let (mut claimed, mut left) = (Vec::new(), Vec::new());
        for gap in &self.unclaimed {
            let (start, end) = (blocks.start.clamp(gap.start, gap.end), blocks.end.clamp(gap.start, gap.end));
            claimed.push(start..end);
            left.extend([gap.start..start, end..gap.end]);
        }
        claimed.retain(|range| !range.is_empty());
        left.retain(|range| !range.is_empty());
        self.unclaimed = left;
        claimed
    }
}
