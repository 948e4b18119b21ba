//! The code that is timed. Each contender checks its result once the clock has stopped.

#[cfg(feature = "burn")]
pub(crate) mod burn;
pub(crate) mod candle;
pub(crate) mod checks;
pub(crate) mod computed;
pub(crate) mod fit;
pub(crate) mod ours;
pub(crate) mod plain;
pub(crate) mod pytorch_reader;

use std::path::Path;

use anyhow::{Result, ensure};
use tensorkeep::{Checkpoint, OpenOptions, Tensor};

use crate::clock::Sample;
use crate::input::Input;

type Run = fn(input: &Path) -> Result<Sample>;

#[derive(Clone, Copy)]
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) run: Run,
    /// Takes the place of the job's input.
    pub(crate) input: Option<Input>,
    /// Odd, so that the median is a real run.
    pub(crate) rounds: usize,
    /// Whether each counted run follows one that isn't. That one pays for the state in which the previous contender
    /// left free memory, which matters little to a run of several seconds.
    pub(crate) warms_up: bool,
}

impl Contender {
    pub(crate) const fn new(name: &'static str, run: Run) -> Self {
        Self { name, run, input: None, rounds: 9, warms_up: true }
    }

    pub(crate) const fn ours(run: Run) -> Self {
        Self::new("tensorkeep", run)
    }

    pub(crate) const fn peer(name: &'static str, run: Run) -> Self {
        Self { rounds: 3, ..Self::new(name, run) }
    }

    /// For runs that take seconds.
    pub(crate) const fn slow(self) -> Self {
        Self { rounds: 3, warms_up: false, ..self }
    }

    pub(crate) const fn on(self, input: Input) -> Self {
        Self { input: Some(input), ..self }
    }
}

#[allow(unsafe_code)]
fn open_mapped(input: &Path) -> Result<Checkpoint> {
    // SAFETY: nothing writes to an input once it is made.
    Ok(unsafe { OpenOptions::new().mmap(true) }.open(input)?)
}

/// Fails unless `found` is the sum of `measure` over the input's tensors, which shows that none was skipped.
fn check_total(input: &Path, measure: fn(&Tensor) -> usize, found: usize) -> Result<()> {
    let expected: usize = Checkpoint::open(input)?.tensors().iter().map(measure).sum();
    ensure!(found == expected, "the result holds {found} where the input holds {expected}");
    Ok(())
}
