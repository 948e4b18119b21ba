//! Comparing, verifying, salvaging and fitting. Each result is the fields of its class in `_checks.py`.

use std::{collections::BTreeMap, path::PathBuf};

use pyo3::prelude::*;
use tensorkeep::{Proposal, Tolerance};

use crate::{
    checkpoint::{Checkpoint, within},
    errors::Raise,
    rules::Rules,
    waiting, wording,
};

#[derive(IntoPyObject)]
pub(crate) struct Difference {
    kind: String,
    first: Option<String>,
    second: Option<String>,
    max_absolute: Option<f64>,
    max_relative: Option<f64>,
    cosine: Option<f64>,
}

/// Returns how many tensors are the same, and the others. `is_borrowed` says that some lie in the caller's memory.
#[pyfunction]
pub(crate) fn diff(
    py: Python<'_>,
    first: &Checkpoint,
    second: &Checkpoint,
    atol: f64,
    rtol: f64,
    is_borrowed: bool,
) -> PyResult<(usize, Vec<Difference>)> {
    let (first, second) = (first.0.clone(), second.0.clone());
    let diff =
        waiting::cancellable(py, is_borrowed, move |_| first.diff(&second, Tolerance::new(atol, rtol)))?.or_raise()?;
    let different = diff.different.into_iter().map(|tensor| Difference {
        kind: format!("{:?}", tensor.difference).to_lowercase(),
        first: tensor.first.map(|first| first.name().into()),
        second: tensor.second.map(|second| second.name().into()),
        max_absolute: tensor.distance.map(|distance| distance.max_absolute),
        max_relative: tensor.distance.map(|distance| distance.max_relative),
        cosine: tensor.distance.map(|distance| distance.cosine),
    });
    Ok((diff.same, different.collect()))
}

#[derive(IntoPyObject)]
pub(crate) struct Verification {
    sound: bool,
    checked: Vec<String>,
    unchecked: Vec<String>,
    damaged: BTreeMap<String, String>,
    file_damage: Vec<String>,
    warnings: Vec<String>,
}

impl From<tensorkeep::Verification> for Verification {
    fn from(found: tensorkeep::Verification) -> Self {
        Self {
            sound: found.is_sound(),
            checked: found.checked,
            unchecked: found.unchecked,
            damaged: found.damaged.into_iter().map(|damage| (damage.name, wording::error(&damage.error))).collect(),
            file_damage: found.file_damage.iter().map(wording::error).collect(),
            warnings: wording::warnings(&found.warnings),
        }
    }
}

#[pyfunction]
pub(crate) fn verify(py: Python<'_>, path: PathBuf, limits: BTreeMap<String, u64>) -> PyResult<Verification> {
    let options = within(limits)?;
    waiting::abandonable(py, move || options.verify(path))?.map(Verification::from).or_raise()
}

#[pyfunction]
pub(crate) fn salvage(
    py: Python<'_>,
    path: PathBuf,
    limits: BTreeMap<String, u64>,
) -> PyResult<(Checkpoint, Verification)> {
    let options = within(limits)?;
    let salvaged = waiting::abandonable(py, move || options.salvage(path))?.or_raise()?;
    Ok((salvaged.checkpoint.into(), salvaged.verification.into()))
}

#[derive(IntoPyObject)]
pub(crate) struct Fit {
    rules: Rules,
    doubts: Vec<String>,
    unmatched: Vec<String>,
}

impl From<Proposal> for Fit {
    fn from(proposal: Proposal) -> Self {
        let doubts = proposal.doubts.iter().map(|doubt| doubt.worded(&wording::PYTHON).to_string()).collect();
        Self { rules: Rules(proposal.rules), doubts, unmatched: proposal.unmatched }
    }
}

#[pyfunction]
pub(crate) fn fit(py: Python<'_>, checkpoint: &Checkpoint, target: &Checkpoint) -> PyResult<Fit> {
    let (checkpoint, target) = (checkpoint.0.clone(), target.0.clone());
    waiting::abandonable(py, move || checkpoint.fit(&target)).map(Fit::from)
}
