//! `tensorkeep._native`: the library's public API as Python objects. What users call is in `python/tensorkeep`.
#![cfg(feature = "extension")]

mod arithmetic;
mod checkpoint;
mod checks;
mod errors;
mod exit;
mod file_object;
mod looking;
mod memory;
mod objects;
mod plan;
mod rules;
mod saving;
mod tensor;
mod trace;
mod training;
mod waiting;
mod wording;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arithmetic::{average, extract},
        checkpoint::Checkpoint,
        checks::{Diff, fit, salvage, verify},
        exit::fail_at_exit,
        looking::{Track, checkpoint_page, save_page, series},
        memory::Pages,
        plan::Plan,
        rules::Rules,
        saving::{save, save_format},
        tensor::{Reader, Tensor, check, fingerprints, first_of_ties, snapshot},
        trace::{Recorder, Trace},
        training::{Checkpointer, Rank, Share},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        tensorkeep_cli::prepare();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }

    /// Runs the command, and returns its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tensorkeep_cli::run_with(arguments))
    }
}
