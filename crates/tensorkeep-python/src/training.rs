//! The checkpointer. Each part of a step is its tensors and a text that says how they nest.

use std::{
    collections::BTreeMap,
    mem,
    path::PathBuf,
    process,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use pyo3::{exceptions::PyValueError, prelude::*};
use tensorkeep::{Best, Convention, Error, Parts, StepSaved};

use crate::{checkpoint::Checkpoint, errors::Raise, tensor::Tensor, waiting, wording};

/// The part that holds the text of each other part.
const NESTING: &str = "python-objects";

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Checkpointer {
    shared: Arc<Mutex<Shared>>,
    process: u32,
}

#[derive(Default)]
struct Shared {
    /// None once it is closed.
    inner: Option<tensorkeep::Checkpointer>,
    /// The outcome of the last save, until Python has it. A wait that Ctrl-C ended leaves it here for the next call.
    unheard: Option<Result<StepSaved, Error>>,
}

impl Shared {
    fn lock(shared: &Mutex<Self>) -> MutexGuard<'_, Self> {
        shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&mut self) -> PyResult<&mut tensorkeep::Checkpointer> {
        self.inner.as_mut().ok_or_else(|| PyValueError::new_err("the checkpointer is closed"))
    }

    fn finish_save(&mut self) {
        if let Some(outcome) = self.inner.as_mut().and_then(|inner| inner.wait().transpose()) {
            self.unheard = Some(outcome);
        }
    }
}

#[derive(IntoPyObject)]
struct Step {
    number: u64,
    metric: Option<f64>,
    passed_over: Vec<String>,
    parts: BTreeMap<String, (Checkpoint, String)>,
}

impl Step {
    fn of(step: &tensorkeep::Step) -> PyResult<Self> {
        let mut parts = BTreeMap::new();
        for (name, text) in step.state::<BTreeMap<String, String>>(NESTING).or_raise()? {
            let tensors = step.tensors(&name).or_raise()?.clone();
            parts.insert(name, (tensors.into(), text));
        }
        let passed_over = step.passed_over().iter().map(wording::error).collect();
        Ok(Self { number: step.number(), metric: step.metric(), passed_over, parts })
    }
}

/// What one rank writes of one part.
#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Share(tensorkeep::Checkpoint);

#[pymethods]
impl Share {
    /// It takes its values, and no tensors, from `values_of`.
    #[new]
    fn new(
        tensors: Vec<(String, Tensor)>,
        metadata: BTreeMap<String, String>,
        values_of: Option<&Checkpoint>,
    ) -> PyResult<Self> {
        let mut share = tensorkeep::Checkpoint::new();
        for (name, tensor) in tensors {
            share.insert(&name, tensor.0).or_raise()?;
        }
        share.set_convention(Convention::PyTorch);
        *share.metadata_mut() = metadata;
        if let Some(whole) = values_of {
            *share.values_mut() = whole.0.values().clone();
        }
        Ok(Self(share))
    }
}

type Shares<'py> = Vec<(String, PyRef<'py, Share>)>;
/// The text of each part, which only the first rank writes.
type Nesting = Option<BTreeMap<String, String>>;

fn parts_of(shares: &Shares<'_>, nesting: Nesting) -> Parts {
    let parts = shares.iter().fold(Parts::new(), |parts, (name, share)| parts.tensors(name, share.0.clone()));
    nesting.into_iter().fold(parts, |parts, nesting| parts.state(NESTING, &nesting))
}

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Rank(tensorkeep::Rank);

#[pymethods]
impl Rank {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf, number: usize) -> PyResult<Self> {
        py.detach(|| tensorkeep::Rank::open(folder, number)).map(Self).or_raise()
    }

    fn files(&self, shares: Shares<'_>, nesting: Nesting) -> PyResult<String> {
        self.0.list(&parts_of(&shares, nesting)).or_raise()
    }

    fn write(&self, py: Python<'_>, step_folder: String, shares: Shares<'_>, nesting: Nesting) -> PyResult<String> {
        let (rank, parts) = (self.0.clone(), parts_of(&shares, nesting));
        waiting::cancellable(py, true, move |cancel| rank.write(&step_folder, &parts.cancel_on(cancel)))?.or_raise()
    }

    fn unread_step(&self, py: Python<'_>, step_folder: &str) -> PyResult<Step> {
        Step::of(&py.detach(|| self.0.unread_step(step_folder)).or_raise()?)
    }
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
        Ok(Self { shared: Arc::new(Mutex::new(Shared { inner: Some(inner), unheard: None })), process: process::id() })
    }

    /// Saves a step, or in the `background` starts to. Call `wait` before, and for the outcome after.
    fn save(
        &self,
        py: Python<'_>,
        step: u64,
        states: Vec<(String, PyRef<'_, Checkpoint>, String)>,
        metric: Option<f64>,
        background: bool,
    ) -> PyResult<()> {
        let (mut parts, mut nesting) = (Parts::new(), BTreeMap::new());
        for (name, tensors, text) in states {
            parts = parts.tensors(&name, (*tensors.0).clone());
            nesting.insert(name, text);
        }
        let parts = metric.into_iter().fold(parts.state(NESTING, &nesting), Parts::metric);
        let shared = self.shared()?;
        if background {
            let started = py.detach(|| Shared::lock(&shared).open().map(|inner| inner.save_in_background(step, parts)));
            return started?.map(drop).or_raise();
        }
        // The tensors are the caller's own, so after Ctrl-C the save must have stopped before the caller goes on.
        waiting::cancellable(py, true, move |cancel| {
            let mut shared = Shared::lock(&shared);
            let saved = shared.open()?.save(step, parts.cancel_on(cancel));
            Ok::<_, PyErr>(saved.map(|saved| shared.unheard = Some(Ok(saved))))
        })??
        .or_raise()
    }

    /// Waits for the save that was started last. Returns why old steps could not be removed.
    fn wait(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let shared = self.shared()?;
        waiting::abandonable(py, move || {
            let mut shared = Shared::lock(&shared);
            shared.finish_save();
            shared.open().map(drop)
        })??;
        self.take_outcome(py)
    }

    fn find(&self, py: Python<'_>, best: bool) -> PyResult<Option<Step>> {
        let shared = self.shared()?;
        let find = move || Shared::lock(&shared).open().map(|inner| if best { inner.best() } else { inner.latest() });
        let Some(step) = waiting::abandonable(py, find)??.or_raise()? else { return Ok(None) };
        Step::of(&step).map(Some)
    }

    fn step_folders(&self, py: Python<'_>, best: bool) -> PyResult<Vec<String>> {
        self.with(py, |inner| inner.step_folders(best))
    }

    fn reserve(&self, py: Python<'_>, step: u64, metric: Option<f64>, listed: Vec<String>) -> PyResult<String> {
        self.with(py, |inner| inner.reserve(step, metric, &listed))
    }

    /// Returns why old steps could not be removed.
    fn commit(&self, py: Python<'_>, step_folder: &str, written: Vec<String>) -> PyResult<Vec<String>> {
        let saved = self.with(py, |inner| inner.commit(step_folder, &written))?;
        Ok(saved.failed_removals.iter().map(wording::error).collect())
    }

    fn abandon(&self, py: Python<'_>) -> PyResult<()> {
        let shared = self.shared()?;
        py.detach(|| Shared::lock(&shared).open().map(tensorkeep::Checkpointer::abandon))
    }

    /// Like `wait`, but Ctrl-C doesn't end it, since no later call could tell the outcome. It lets go of the folder.
    fn close(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let shared = self.shared()?;
        py.detach(|| {
            let mut shared = Shared::lock(&shared);
            shared.finish_save();
            shared.inner = None;
        });
        self.take_outcome(py)
    }
}

impl Checkpointer {
    fn shared(&self) -> PyResult<Arc<Mutex<Shared>>> {
        if process::id() != self.process {
            return Err(PyValueError::new_err("the checkpointer belongs to the process that this one was forked from"));
        }
        Ok(self.shared.clone())
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut tensorkeep::Checkpointer) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let shared = self.shared()?;
        py.detach(|| Shared::lock(&shared).open().map(work))?.or_raise()
    }

    fn take_outcome(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let saved = py.detach(|| Shared::lock(&self.shared).unheard.take()).transpose().or_raise()?;
        Ok(saved.iter().flat_map(|saved| &saved.failed_removals).map(wording::error).collect())
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        let shared = mem::take(&mut self.shared);
        if process::id() == self.process {
            // It waits for a save, which needs the GIL to let go of Python's memory.
            Python::attach(|py| py.detach(|| drop(shared)));
        } else {
            // The thread that it would wait for, and the lock that it would let go of, are the parent's.
            mem::forget(shared);
        }
    }
}
