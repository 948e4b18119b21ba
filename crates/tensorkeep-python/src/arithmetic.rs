//! Averaging checkpoints, and extracting an adapter from two.

use pyo3::prelude::*;
use tensorkeep::Watch;

use crate::{checkpoint::Checkpoint, errors::Raise, waiting};

#[pyfunction]
pub(crate) fn average(
    py: Python<'_>,
    checkpoints: Vec<PyRef<'_, Checkpoint>>,
    weights: Vec<f64>,
) -> PyResult<Checkpoint> {
    let checkpoints: Vec<_> = checkpoints.iter().map(|each| (*each.0).clone()).collect();
    py.detach(|| tensorkeep::Checkpoint::weighted_average(&checkpoints, &weights)).map(Checkpoint::from).or_raise()
}

/// The adapter, each layer's error, and the names of the tensors that it holds whole.
type Extracted = (Checkpoint, Vec<(String, f64)>, Vec<String>);

/// `is_borrowed` says that some tensors lie in the caller's memory.
#[pyfunction]
pub(crate) fn extract(
    py: Python<'_>,
    base: &Checkpoint,
    tuned: &Checkpoint,
    rank: usize,
    is_borrowed: bool,
) -> PyResult<Extracted> {
    let (base, tuned) = (base.0.clone(), tuned.0.clone());
    let work = move |cancel| Watch::new().cancel_on(cancel).during(|| base.extract(&tuned, rank));
    let extracted = waiting::cancellable(py, is_borrowed, work)?.or_raise()?;
    let errors = extracted.layers.into_iter().map(|layer| (layer.name, layer.error)).collect();
    Ok((extracted.adapter.into(), errors, extracted.whole))
}
