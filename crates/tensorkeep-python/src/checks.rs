//! Comparing, verifying, salvaging and fitting. Each result is the fields of its class in `_checks.py`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use pyo3::prelude::*;
use tensorkeep::{Proposal, TensorDiff, Tolerance};
use tensorkeep_cli::page::Page;

use crate::{
    checkpoint::{Checkpoint, within},
    errors::Raise,
    looking,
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
    relative_change: Option<f64>,
    norm_ratio: Option<f64>,
    parameter: Option<String>,
}

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Diff {
    diff: Arc<tensorkeep::Diff>,
    second: Arc<tensorkeep::Checkpoint>,
    /// Whether some tensors lie in the caller's memory.
    is_borrowed: bool,
}

#[pymethods]
impl Diff {
    #[new]
    fn new(
        py: Python<'_>,
        first: &Checkpoint,
        second: &Checkpoint,
        atol: f64,
        rtol: f64,
        is_borrowed: bool,
    ) -> PyResult<Self> {
        let (first, second) = (first.0.clone(), second.0.clone());
        let compare = move |_| {
            let diff = first.diff(&second, Tolerance::new(atol, rtol));
            diff.map(|diff| Self { diff: diff.into(), second, is_borrowed })
        };
        waiting::cancellable(py, is_borrowed, compare)?.or_raise()
    }

    fn same(&self) -> usize {
        self.diff.same
    }

    fn different(&self) -> Vec<Difference> {
        let fields = |tensor: &TensorDiff| Difference {
            kind: format!("{:?}", tensor.difference).to_lowercase(),
            first: tensor.first.as_ref().map(|first| first.name().into()),
            second: tensor.second.as_ref().map(|second| second.name().into()),
            max_absolute: tensor.distance.map(|distance| distance.max_absolute),
            max_relative: tensor.distance.map(|distance| distance.max_relative),
            cosine: tensor.distance.map(|distance| distance.cosine),
            relative_change: tensor.distance.map(|distance| distance.relative_change),
            norm_ratio: tensor.distance.map(|distance| distance.norm_ratio),
            parameter: tensor.parameter.clone(),
        };
        self.diff.different.iter().map(fields).collect()
    }

    fn page(&self, py: Python<'_>, title: String) -> PyResult<String> {
        let (diff, second) = (self.diff.clone(), self.second.clone());
        looking::watched(py, self.is_borrowed, move || Ok(Page::of_diff(&title, &diff, &second)?.html()))
    }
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
