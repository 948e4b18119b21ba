//! burn-store's `ModuleStore`, over any checkpoint.

use std::{collections::BTreeMap, path::PathBuf};

use burn_store::{ApplyResult, ModuleSnapshot, ModuleStore, burn_pack};
use tensorkeep::{Convention, Error, ModuleRecord, RecordError, Report, Tensor};

use crate::{Weights, dtypes, save};

/// What burn-store's `load_from` and `save_into` take, for a checkpoint of any format.
///
/// ```no_run
/// use burn_store::ModuleSnapshot;
/// use tensorkeep_burn::Store;
///
/// # let mut model = burn::nn::LinearConfig::new(3, 2).init(&Default::default());
/// let mut store = Store::from_file("model.pt"); // was `PytorchStore::from_file`
/// model.load_from(&mut store)?;
/// # Ok::<(), tensorkeep::RecordError>(())
/// ```
///
/// It loads as [`Weights`] does, so an unused tensor is an error. For rules and options, make it from a
/// [`ModuleRecord`].
#[derive(Debug)]
pub struct Store {
    path: Option<PathBuf>,
    /// None leaves it to the format.
    convention: Option<Convention>,
    /// Opened on first use.
    record: Option<ModuleRecord>,
    tensors: Option<BTreeMap<String, burn_pack::Tensor>>,
    report: Option<Report>,
}

impl Store {
    /// A store that loads from `path`, and saves there as [`Weights::save_weights`] does.
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        Self::new(Some(path.into()), None)
    }

    fn new(path: Option<PathBuf>, record: Option<ModuleRecord>) -> Self {
        Self { path, convention: None, record, tensors: None, report: None }
    }

    /// Saves under these names and layouts, whatever the format's readers expect.
    #[must_use]
    pub fn saving_as(self, convention: Convention) -> Self {
        Self { convention: Some(convention), ..self }
    }

    /// The report of the last load, which has what an `ApplyResult` has no place for, such as warnings.
    pub fn report(&self) -> Option<&Report> {
        self.report.as_ref()
    }

    fn record(&mut self) -> Result<&ModuleRecord, RecordError> {
        let record = match self.record.take() {
            Some(record) => record,
            None => ModuleRecord::load(self.path()?)?,
        };
        Ok(self.record.insert(record))
    }

    fn path(&self) -> Result<&PathBuf, Error> {
        self.path.as_ref().ok_or_else(|| Error::custom("this store has no file; to save, use `Store::from_file`"))
    }
}

impl From<ModuleRecord> for Store {
    fn from(record: ModuleRecord) -> Self {
        Self::new(None, Some(record))
    }
}

impl ModuleStore for Store {
    type Error = RecordError;

    fn collect_from<M: ModuleSnapshot>(&mut self, module: &M) -> Result<(), RecordError> {
        let path = self.path()?;
        module.to_checkpoint(self.convention.unwrap_or_else(|| save::convention_for(path)))?.save(path)?;
        (self.record, self.tensors) = (None, None);
        Ok(())
    }

    fn apply_to<M: ModuleSnapshot>(&mut self, module: &mut M) -> Result<ApplyResult, RecordError> {
        let report = module.load_weights_from(self.record()?)?;
        let report = self.report.insert(report);
        Ok(ApplyResult {
            applied: report.applied.clone(),
            skipped: report.wrong_shapes.iter().map(|mismatch| mismatch.name.clone()).collect(),
            // The second of each pair is for hints about enum variants, which need none here.
            missing: report.missing.iter().map(|path| (path.clone(), String::new())).collect(),
            unused: report.unused.clone(),
            errors: Vec::new(),
        })
    }

    fn get_tensor(&mut self, name: &str) -> Result<Option<&burn_pack::Tensor>, RecordError> {
        Ok(self.get_all_tensors()?.get(name))
    }

    fn get_all_tensors(&mut self) -> Result<&BTreeMap<String, burn_pack::Tensor>, RecordError> {
        let tensors = match self.tensors.take() {
            Some(tensors) => tensors,
            None => self.record()?.checkpoint()?.tensors().iter().map(deferred).collect::<Result<_, _>>()?,
        };
        Ok(self.tensors.insert(tensors))
    }

    fn keys(&mut self) -> Result<Vec<String>, RecordError> {
        Ok(self.record()?.checkpoint()?.tensors().iter().map(|tensor| tensor.name().into()).collect())
    }
}

/// The tensor's name, and the tensor as one that Burn reads on demand.
fn deferred(tensor: &Tensor) -> Result<(String, burn_pack::Tensor), Error> {
    let (name, shape, id) = (String::from(tensor.name()), tensor.shape().to_vec(), tensor.id().map(u64::from));
    let dtype = dtypes::require_burn(tensor.dtype())?;
    let len = tensor.byte_len().try_into().map_err(Error::custom)?;
    let tensor = tensor.clone();
    let read = move || {
        tensor.read().map(dtypes::into_burn_bytes).map_err(|error| burn_pack::Error::IoError(error.to_string()))
    };
    Ok((name.clone(), burn_pack::Tensor::deferred(name, dtype, shape, id, len, read)))
}
