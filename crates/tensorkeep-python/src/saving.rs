//! Saving.

use std::{io::BufWriter, path::PathBuf};

use pyo3::{exceptions::PyValueError, prelude::*};
use tensorkeep::{Format, Quantization, SaveOptions};

use crate::{checkpoint::Checkpoint, errors::Raise, file_object::FileObject, waiting, wording};

/// The arguments of `tensorkeep.save`.
#[derive(FromPyObject)]
pub(crate) struct Options {
    format: Option<String>,
    keep_structure: bool,
    values: Option<bool>,
    include: Vec<String>,
    overwrite: bool,
    dedupe: bool,
    max_shard_size: Option<u64>,
    part: Option<(usize, usize)>,
    strict: bool,
    /// Each value is JSON.
    config: Vec<(String, String)>,
    quantize: Option<String>,
}

/// The fields of `tensorkeep.Saved`.
#[derive(IntoPyObject)]
pub(crate) struct Saved {
    bytes: u64,
    warnings: Vec<String>,
    values: Vec<String>,
    values_left_behind: Vec<String>,
    decoded: Vec<String>,
    side_files: Vec<String>,
    config_keys: Vec<String>,
    left_behind: Vec<String>,
    removed: Vec<String>,
    /// The fields of each `tensorkeep.GgufTensor`.
    gguf_tensors: Vec<(String, String, u64, Option<f32>)>,
}

#[derive(FromPyObject)]
pub(crate) enum Target {
    Path(PathBuf),
    /// It needs a format.
    File(Py<PyAny>),
}

#[pyfunction]
pub(crate) fn save(py: Python<'_>, checkpoint: &Checkpoint, target: Target, given: Options) -> PyResult<Saved> {
    let mut options =
        SaveOptions::new().keep_structure(given.keep_structure).overwrite(given.overwrite).dedupe(given.dedupe);
    options = given.format.as_deref().map(format).transpose()?.into_iter().fold(options, SaveOptions::format);
    options = given.values.into_iter().fold(options, SaveOptions::values);
    options = given.include.into_iter().fold(options, SaveOptions::include);
    options = given.max_shard_size.into_iter().fold(options, SaveOptions::max_shard_size);
    options = given.part.into_iter().fold(options, |options, (rank, of)| options.part(rank, of));
    let quantization = given.quantize.map(|name| name.parse::<Quantization>()).transpose();
    let quantization = quantization.map_err(|error| PyValueError::new_err(error.to_string()))?;
    options = quantization.into_iter().fold(options, SaveOptions::quantize);
    let mut checkpoint = (*checkpoint.0).clone().strict(given.strict);
    given.config.iter().try_for_each(|(key, value)| checkpoint.set_config(key, value)).or_raise()?;
    let file_format = format(given.format.as_deref().unwrap_or("pt"))?;
    let saved = waiting::cancellable(py, true, move |cancel| {
        let options = options.cancel_on(cancel);
        match target {
            Target::Path(path) => options.save(&checkpoint, path).or_raise(),
            Target::File(file) => {
                let mut file = FileObject::new(file);
                let saved = options.save_to(&checkpoint, file_format, BufWriter::new(&mut file));
                file.raised.map_or_else(|| saved.or_raise(), Err)
            }
        }
    })??;
    let tensorkeep::Saved {
        bytes,
        values,
        values_left_behind,
        decoded,
        side_files,
        config_keys,
        left_behind,
        removed,
        ..
    } = saved;
    let warnings = wording::warnings(&saved.warnings);
    let gguf_tensors =
        saved.gguf_tensors.into_iter().map(|one| (one.name, one.stored_as, one.bytes, one.error)).collect();
    Ok(Saved {
        bytes,
        warnings,
        values,
        values_left_behind,
        decoded,
        side_files,
        config_keys,
        left_behind,
        removed,
        gguf_tensors,
    })
}

/// The format that a path's extension names, as `tensorkeep.save` spells it.
#[pyfunction]
pub(crate) fn save_format(path: PathBuf) -> Option<&'static str> {
    let named = Format::for_path(&path)?;
    ["pt", "safetensors", "bpk", "npz", "gguf"].into_iter().find(|name| format(name).is_ok_and(|one| one == named))
}

fn format(name: &str) -> PyResult<Format> {
    match name {
        "pt" => Ok(Format::PyTorchZip),
        "safetensors" => Ok(Format::Safetensors),
        "bpk" => Ok(Format::Burnpack),
        "npz" => Ok(Format::Npz),
        "gguf" => Ok(Format::Gguf),
        _ => {
            Err(PyValueError::new_err(format!("the format `{name}` is not one of pt, safetensors, bpk, npz and gguf")))
        }
    }
}
