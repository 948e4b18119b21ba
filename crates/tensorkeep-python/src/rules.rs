//! Rules. `tensorkeep.Rules` gives each as the data of its line in a rules file.

use std::path::PathBuf;

use pyo3::{prelude::*, types::PyList};

use crate::{
    checkpoint::Checkpoint,
    errors::{CheckpointError, Raise},
    wording,
};

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Rules(pub(crate) tensorkeep::Rules);

#[pymethods]
impl Rules {
    #[new]
    fn new(rules: &Bound<'_, PyList>) -> PyResult<Self> {
        pythonize::depythonize(rules).map(Self).map_err(|error| CheckpointError::new_err(error.to_string()))
    }

    #[staticmethod]
    fn from_toml(text: &str) -> PyResult<Self> {
        tensorkeep::Rules::from_toml(text).map(Self).or_raise()
    }

    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        tensorkeep::Rules::load(path).map(Self).or_raise()
    }

    fn to_toml(&self) -> PyResult<String> {
        self.0.to_toml().or_raise()
    }

    fn then(&self, others: &Self) -> Self {
        Self(self.0.clone().then(others.0.clone()))
    }

    fn lora(&self, adapter: &Checkpoint, strength: f64, through: &Self) -> Self {
        Self(self.0.clone().lora_through(&adapter.0, strength, through.0.clone()))
    }

    fn inverse(&self, py: Python<'_>, checkpoint: &Checkpoint) -> PyResult<Self> {
        py.detach(|| self.0.inverse(&checkpoint.0)).map(Self).or_raise()
    }

    fn calls(&self) -> Vec<String> {
        wording::calls(&self.0)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
