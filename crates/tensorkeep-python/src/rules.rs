//! Rules. `tensorkeep.Rules` spells each as its line in a rules file, so that one parser serves both.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::errors::Raise;

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Rules(pub(crate) tensorkeep::Rules);

#[pymethods]
impl Rules {
    #[new]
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

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
