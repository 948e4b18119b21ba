//! The checkpointer. Each part of a step is its tensors and a text that says how they nest.

use std::{
    collections::BTreeMap,
    mem,
    path::PathBuf,
    process,
    sync::{Arc, Mutex, PoisonError},
};

use pyo3::{exceptions::PyValueError, prelude::*};
use tensorkeep::{Best, Parts, StepSaved};

use crate::{
    checkpoint::Checkpoint,
    errors::{self, Raise},
    waiting,
};

/// The part that holds the text of each other part.
const NESTING: &str = "python-objects";

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Checkpointer {
    /// None once it is closed.
    inner: Arc<Mutex<Option<tensorkeep::Checkpointer>>>,
    process: u32,
}

#[derive(IntoPyObject)]
struct Step {
    number: u64,
    metric: Option<f64>,
    passed_over: Vec<String>,
    parts: BTreeMap<String, (Checkpoint, String)>,
}

#[pymethods]
impl Checkpointer {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf, keep_last: Option<usize>, keep_best: Option<&str>) -> PyResult<Self> {
        let best = match keep_best {
            None => None,
            Some("lowest") => Some(Best::Lowest),
            Some("highest") => Some(Best::Highest),
            Some(_) => return Err(PyValueError::new_err("`keep_best` is neither \"lowest\" nor \"highest\"")),
        };
        let mut inner = waiting::abandonable(py, move || tensorkeep::Checkpointer::open(folder))?.or_raise()?;
        if let Some(count) = keep_last {
            inner = inner.keep_last(count);
        }
        if let Some(best) = best {
            inner = inner.keep_best(best);
        }
        Ok(Self { inner: Arc::new(Mutex::new(Some(inner))), process: process::id() })
    }

    /// Starts a save, after the one before it has ended.
    fn start(
        &self,
        py: Python<'_>,
        step: u64,
        states: Vec<(String, PyRef<'_, Checkpoint>, String)>,
        metric: Option<f64>,
    ) -> PyResult<()> {
        let (mut parts, mut nesting) = (Parts::new(), BTreeMap::new());
        for (name, tensors, text) in states {
            parts = parts.tensors(&name, (*tensors.0).clone());
            nesting.insert(name, text);
        }
        let parts = metric.into_iter().fold(parts.state(NESTING, &nesting), Parts::metric);
        self.with(py, move |inner| inner.save_in_background(step, parts).map(drop))
    }

    /// Waits for the save that was started last. Returns why old steps could not be removed.
    fn wait(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let saved: Option<StepSaved> = self.with(py, tensorkeep::Checkpointer::wait)?;
        Ok(saved.iter().flat_map(|saved| &saved.failed_removals).map(errors::message).collect())
    }

    fn find(&self, py: Python<'_>, best: bool) -> PyResult<Option<Step>> {
        let Some(step) = self.with(py, move |inner| if best { inner.best() } else { inner.latest() })? else {
            return Ok(None);
        };
        let mut parts = BTreeMap::new();
        for (name, text) in step.state::<BTreeMap<String, String>>(NESTING).or_raise()? {
            let tensors = step.tensors(&name).or_raise()?.clone();
            parts.insert(name, (tensors.into(), text));
        }
        let passed_over = step.passed_over().iter().map(errors::message).collect();
        Ok(Some(Step { number: step.number(), metric: step.metric(), passed_over, parts }))
    }

    /// Lets go of the folder.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.inner.lock().unwrap_or_else(PoisonError::into_inner).take()));
    }
}

impl Checkpointer {
    fn with<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut tensorkeep::Checkpointer) -> tensorkeep::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        if process::id() != self.process {
            return Err(PyValueError::new_err("the checkpointer belongs to the process that this one was forked from"));
        }
        let inner = self.inner.clone();
        let locked = move || inner.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(work);
        let outcome = waiting::abandonable(py, locked)?;
        outcome.ok_or_else(|| PyValueError::new_err("the checkpointer is closed"))?.or_raise()
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        let inner = mem::take(&mut self.inner);
        if process::id() == self.process {
            // It waits for a save, which needs the GIL to let go of Python's memory.
            Python::attach(|py| py.detach(|| drop(inner)));
        } else {
            // The thread that it would wait for, and the lock that it would let go of, are the parent's.
            mem::forget(inner);
        }
    }
}
