//! What a search over many runs needs to know of each.

use tensorkeep_core::base::{DType, Result};

use super::{Comparison, blame::Ending};
use crate::{activation::squared_error, trace::Trace};

/// How many values of each entry a fingerprint has.
const MARKS: usize = 32;
/// More than two runs of the same model differ by, even on a GPU.
const CHANGED: f64 = 1e-3;

/// How near a run comes to the reference, to rank the trials of a search by.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    /// The place of the port's first value that differs, or `None` if it gives the reference's outputs.
    pub reach: Option<usize>,
    /// The error there, or at the output.
    pub error: f64,
    /// Whether both compute in `F32` or better, so that no real difference is within the tolerance.
    pub is_precise: bool,
}

impl Trace {
    /// For a search, where a run with nothing in common is only a bad trial, and one must reach the reference's output.
    #[doc(hidden)]
    pub fn score(&self, port: &Self) -> Result<Score> {
        let alignment = self.align(port)?;
        let output = port.outputs()[0];
        let is_proven = alignment.ending() != Ending::PortGoesOn && alignment.has_common_values();
        let reach = alignment.first_difference().or((!is_proven).then_some(output));
        let error = (reach.unwrap_or(output)..port.entries.len()).find_map(|entry| alignment.error(entry));
        let is_precise = alignment.precision == DType::F32 && self.tolerance.is_none();
        Ok(Score { reach, error: error.unwrap_or(f64::INFINITY), is_precise })
    }

    /// The same as `compare`, for a run that may have nothing in common with this one.
    #[doc(hidden)]
    pub fn compare_any(&self, port: &Self) -> Result<Comparison> {
        Ok(Comparison::of(&self.align(port)?))
    }
}

/// A few values of each entry of a run: enough to tell where another run of the same code parts from it.
#[derive(Clone, Debug)]
pub struct Fingerprint(Vec<(f64, Vec<f32>)>);

impl Fingerprint {
    /// That of a run.
    pub fn of(trace: &Trace) -> Self {
        let activations = trace.entries.iter().map(|entry| &entry.activation);
        let marks = |sample: &[f32]| sample.iter().copied().step_by((sample.len() / MARKS) | 1).collect();
        Self(activations.map(|activation| (activation.statistics.typical, marks(&activation.sample))).collect())
    }

    /// The place of the first entry that has changed.
    pub fn first_change(&self, other: &Self) -> Option<usize> {
        self.0.iter().zip(&other.0).position(|((typical, own), (_, other))| {
            own.iter().zip(other).any(|(&a, &b)| squared_error(a.into(), b.into(), *typical) > CHANGED * CHANGED)
        })
    }
}
