//! Recording and comparing runs, and the search of a load that proves itself. `_tracing.py` has the hooks.

use pyo3::{exceptions::PyValueError, prelude::*};
use tensorkeep::{Error, TensorData, trace};
use tensorkeep_cli::page::Page;

use crate::{
    checkpoint::Checkpoint,
    errors::Raise,
    plan::{self, Options, Slot},
    rules::Rules,
    tensor::Tensor,
    waiting, wording,
};

#[pyclass(frozen, from_py_object, module = "tensorkeep._native")]
#[derive(Clone)]
pub(crate) struct Trace(trace::Trace);

#[pymethods]
impl Trace {
    #[staticmethod]
    fn of_inputs(py: Python<'_>, inputs: Vec<(String, Tensor)>, arguments: String) -> PyResult<Self> {
        let (names, tensors): (Vec<String>, Vec<Tensor>) = inputs.into_iter().unzip();
        // The caller may change its tensors afterwards.
        let copy = |data: TensorData| TensorData::from_bytes(data.as_bytes(), data.dtype(), data.shape());
        let copies = values(py, tensors)?.into_iter().map(copy).collect::<Result<Vec<_>, _>>().or_raise()?;
        Ok(Self(trace::Trace::of_inputs(names.into_iter().zip(copies)).with_arguments(arguments)))
    }

    #[staticmethod]
    fn read(py: Python<'_>, checkpoint: &Checkpoint, tolerance: Option<f64>) -> PyResult<Self> {
        let checkpoint = checkpoint.0.clone();
        let read = waiting::abandonable(py, move || trace::Trace::try_from(&*checkpoint))?.or_raise()?;
        let tolerant = tolerance.into_iter().try_fold(read, trace::Trace::with_tolerance);
        tolerant.map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn checkpoint(&self) -> PyResult<Checkpoint> {
        tensorkeep::Checkpoint::try_from(&self.0).map(Checkpoint::from).or_raise()
    }

    fn inputs(&self) -> Vec<(String, Tensor)> {
        self.0.inputs().iter().map(|(name, data)| (name.clone(), Tensor(data.clone().into()))).collect()
    }

    fn arguments(&self) -> Option<&str> {
        self.0.arguments()
    }

    fn compare(&self, py: Python<'_>, port: &Self) -> PyResult<Comparison> {
        py.detach(|| self.0.compare(&port.0)).map(Comparison::from).or_raise()
    }

    /// `run` loads with the rules that it is given and records the model, or gives `None` if the load is refused.
    fn search(
        &self,
        py: Python<'_>,
        checkpoint: &Checkpoint,
        slots: Vec<Slot>,
        options: Options,
        run: Py<PyAny>,
    ) -> PyResult<Verdict> {
        let (record, slots, habits) = plan::request(checkpoint, slots, options)?;
        let mut run = |rules: &tensorkeep::Rules| {
            let run = Python::attach(|py| {
                run.bind(py).call1((Rules(rules.clone()),))?.extract::<Option<Self>>().map_err(PyErr::from)
            });
            Ok(run.map_err(Error::custom)?.map(|run| run.0))
        };
        let verdict = py.detach(|| trace::search(&record, &slots, habits, &self.0, &mut run)).or_raise()?;
        let text = verdict.worded(&wording::PYTHON).to_string();
        Ok(Verdict {
            is_proven: verdict.is_proven(),
            text,
            rules: Rules(verdict.rules),
            comparison: verdict.comparison.map(Comparison::from),
        })
    }
}

/// A tensor on a device is copied by Python code, which the reader's threads may call.
fn values(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<Vec<TensorData>> {
    py.detach(|| tensors.iter().map(|tensor| tensor.0.read()).collect::<Result<_, _>>()).or_raise()
}

#[pyclass(module = "tensorkeep._native")]
pub(crate) struct Recorder(Option<trace::Recorder>);

#[pymethods]
impl Recorder {
    #[new]
    fn new(source: &Trace) -> PyResult<Self> {
        Ok(Self(Some(trace::Recorder::new(&source.0).or_raise()?)))
    }

    fn enter(&mut self, py: Python<'_>, name: &str, inputs: Vec<Tensor>) -> PyResult<()> {
        self.0.as_mut().ok_or_else(finished)?.enter(name, &values(py, inputs)?).or_raise()
    }

    fn leave(&mut self, py: Python<'_>, outputs: Vec<Tensor>) -> PyResult<()> {
        self.0.as_mut().ok_or_else(finished)?.leave(&values(py, outputs)?).or_raise()
    }

    fn finish(&mut self, py: Python<'_>, outputs: Vec<Tensor>) -> PyResult<Trace> {
        self.0.take().ok_or_else(finished)?.finish(&values(py, outputs)?).map(Trace).or_raise()
    }
}

fn finished() -> PyErr {
    PyValueError::new_err("the recording has finished")
}

#[derive(IntoPyObject)]
struct Verdict {
    is_proven: bool,
    text: String,
    rules: Rules,
    comparison: Option<Comparison>,
}

/// The fields of `tensorkeep.Comparison`.
#[derive(IntoPyObject)]
struct Comparison {
    text: String,
    page: String,
    first: Option<String>,
    cause: Option<&'static str>,
    layers: Vec<(String, String, f64, bool)>,
}

impl From<trace::Comparison> for Comparison {
    fn from(comparison: trace::Comparison) -> Self {
        let text = comparison.to_string();
        let page = Page::of_comparison("reference → port", &comparison).html();
        let layers = comparison.layers.into_iter().map(|pair| (pair.layer, pair.reference, pair.error, pair.agrees));
        Self {
            text,
            page,
            cause: comparison.first.as_ref().and_then(|first| Some(first.cause.as_ref()?.kind())),
            first: comparison.first.map(|first| first.layer),
            layers: layers.collect(),
        }
    }
}
