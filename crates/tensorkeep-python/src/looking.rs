//! Tracks and pages, for `_looking.py`.

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use pyo3::prelude::*;
use tensorkeep::{Error, Result, Watch, text::display_name};
use tensorkeep_cli::page::{self, Page};

use crate::{checkpoint::Checkpoint, errors::Raise, waiting};

/// Runs a pass over tensors that Ctrl-C cancels. `is_borrowed` says that it uses the caller's memory or code.
pub(crate) fn watched<T: Send + 'static>(
    py: Python<'_>,
    is_borrowed: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    waiting::cancellable(py, is_borrowed, move |cancel| Watch::new().cancel_on(cancel).during(work))?.or_raise()
}

#[pyfunction]
pub(crate) fn checkpoint_page(py: Python<'_>, title: String, checkpoint: &Checkpoint) -> PyResult<String> {
    let checkpoint = checkpoint.0.clone();
    watched(py, true, move || Ok(Page::of_checkpoint(&title, &checkpoint)?.html()))
}

#[pyfunction]
pub(crate) fn save_page(py: Python<'_>, html: String, path: PathBuf) -> PyResult<()> {
    py.detach(|| page::save(&html, &path)).or_raise()
}

/// Each input's path, and its name without any password.
#[pyfunction]
pub(crate) fn series(py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<Vec<(OsString, String)>> {
    let paths = waiting::abandonable(py, move || tensorkeep::series(&paths))?.or_raise()?;
    Ok(paths.iter().map(|path| (path.into(), display_name(path))).collect())
}

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Track(Arc<tensorkeep::Track>);

/// The fields of `tensorkeep.TensorTrack`.
#[derive(IntoPyObject)]
struct TensorTrack {
    name: String,
    parameter: Option<String>,
    since: Option<String>,
    not_finite_since: Option<String>,
    jump: f64,
    norms: Vec<Option<f64>>,
    changes: Vec<Option<f64>>,
    nans: Vec<Option<u64>>,
    infinities: Vec<Option<u64>>,
}

#[pymethods]
impl Track {
    /// `open` gives the checkpoint at a place in `inputs`.
    #[new]
    fn new(py: Python<'_>, inputs: Vec<String>, open: Py<PyAny>) -> PyResult<Self> {
        watched(py, true, move || tensorkeep::Track::of(inputs, opener(open))).map(|track| Self(track.into()))
    }

    fn tensors(&self) -> Vec<TensorTrack> {
        let named = |input: Option<usize>| input.map(|input| self.0.inputs[input].clone());
        let fields = |tensor: &tensorkeep::TensorTrack| TensorTrack {
            name: tensor.name.clone(),
            parameter: tensor.parameter.clone(),
            since: named(tensor.since()),
            not_finite_since: named(tensor.not_finite_since),
            jump: tensor.jump,
            norms: tensor.norms(),
            changes: tensor.relative_changes(),
            nans: tensor.nans(),
            infinities: tensor.infinities(),
        };
        self.0.tensors.iter().map(fields).collect()
    }

    fn page(&self, py: Python<'_>, open: Py<PyAny>) -> PyResult<String> {
        let track = self.0.clone();
        watched(py, true, move || Ok(Page::of_track(&track, opener(open))?.html()))
    }
}

fn opener(open: Py<PyAny>) -> impl FnMut(usize) -> Result<tensorkeep::Checkpoint> {
    move |input| {
        let opened = Python::attach(|py| -> PyResult<_> {
            let checkpoint = open.bind(py).call1((input,))?.cast_into::<Checkpoint>()?;
            Ok(checkpoint.get().0.clone())
        });
        opened.map(Arc::unwrap_or_clone).map_err(Error::custom)
    }
}
