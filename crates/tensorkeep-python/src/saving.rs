//! Saving.

use std::path::PathBuf;

use pyo3::{exceptions::PyValueError, prelude::*};
use tensorkeep::{Format, SaveOptions, text::Escaped};

use crate::{checkpoint::Checkpoint, errors::Raise, waiting};

/// The arguments of `tensorkeep.save`.
#[derive(FromPyObject)]
pub(crate) struct Options {
    format: Option<String>,
    keep_structure: bool,
    overwrite: bool,
    dedupe: bool,
    max_shard_size: Option<u64>,
}

/// Returns what was changed or left behind, in words.
#[pyfunction]
pub(crate) fn save(py: Python<'_>, checkpoint: &Checkpoint, path: PathBuf, options: Options) -> PyResult<Vec<String>> {
    let Options { format, keep_structure, overwrite, dedupe, max_shard_size } = options;
    let mut options = SaveOptions::new().keep_structure(keep_structure).overwrite(overwrite).dedupe(dedupe);
    if let Some(name) = format {
        options = options.format(self::format(&name)?);
    }
    if let Some(bytes) = max_shard_size {
        options = options.max_shard_size(bytes);
    }
    let checkpoint = checkpoint.0.clone();
    let saved =
        waiting::cancellable(py, true, move |cancel| options.cancel_on(cancel).save(&checkpoint, path))?.or_raise()?;

    let mut losses: Vec<_> = saved.omitted.iter().map(|omission| format!("not carried over: {omission}")).collect();
    if let Some(first) = saved.decoded.first() {
        losses.push(format!(
            "quantized or sparse tensors were saved as plain values, starting with `{}`",
            Escaped(first)
        ));
    }
    if saved.overflows > 0 {
        losses.push(format!("{} of the finite values overflowed in a cast", saved.overflows));
    }
    Ok(losses)
}

fn format(name: &str) -> PyResult<Format> {
    match name {
        "pt" => Ok(Format::PyTorchZip),
        "safetensors" => Ok(Format::Safetensors),
        "bpk" => Ok(Format::Burnpack),
        "npz" => Ok(Format::Npz),
        _ => Err(PyValueError::new_err(format!("the format `{name}` is none of pt, safetensors, bpk and npz"))),
    }
}
