//! Opening, and what an open checkpoint holds.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::Arc,
};

use pyo3::{exceptions::PyValueError, prelude::*, pybacked::PyBackedBytes, types::PyList};
use tensorkeep::{Convention, Error, Format, Limits, OpenOptions, text};

use crate::{errors::Raise, objects, rules::Rules, tensor::Tensor, waiting, wording};

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Checkpoint(pub(crate) Arc<tensorkeep::Checkpoint>);

impl From<tensorkeep::Checkpoint> for Checkpoint {
    fn from(checkpoint: tensorkeep::Checkpoint) -> Self {
        Self(checkpoint.into())
    }
}

/// The arguments of `tensorkeep.open`.
#[derive(FromPyObject)]
struct Options {
    checksums: bool,
    limits: BTreeMap<String, u64>,
    all_tensors: bool,
    hub_cache: Option<bool>,
    mmap: bool,
}

impl Options {
    fn resolved(self) -> PyResult<OpenOptions> {
        let options = within(self.limits)?.checksums(self.checksums).all_tensors(self.all_tensors);
        // SAFETY: whoever passes `mmap=True` takes it on that the files stay as they are, as with `torch.load`.
        #[allow(unsafe_code)]
        let options = unsafe { options.mmap(self.mmap) };
        Ok(self.hub_cache.into_iter().fold(options, OpenOptions::hub_cache))
    }
}

/// The default options, with some limits changed.
pub(crate) fn within(changes: BTreeMap<String, u64>) -> PyResult<OpenOptions> {
    let mut limits = Limits::default();
    for (name, value) in changes {
        let field = match name.as_str() {
            "index_bytes" => &mut limits.index_bytes,
            "tensors" => &mut limits.tensors,
            "nesting" => &mut limits.nesting,
            "decompressed_bytes" => &mut limits.decompressed_bytes,
            "expanded_bytes" => &mut limits.expanded_bytes,
            "repeated_bytes" => &mut limits.repeated_bytes,
            _ => return Err(PyValueError::new_err(format!("there is no limit `{name}`; the defaults are {limits:?}"))),
        };
        *field = value;
    }
    Ok(OpenOptions::new().limits(limits))
}

#[pymethods]
impl Checkpoint {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, options: Options) -> PyResult<Self> {
        let options = options.resolved()?;
        waiting::abandonable(py, move || options.open(path))?.map(Self::from).or_raise()
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: PyBackedBytes, options: Options) -> PyResult<Self> {
        let options = options.resolved()?;
        waiting::abandonable(py, move || options.open_bytes(bytes))?.map(Self::from).or_raise()
    }

    #[staticmethod]
    fn from_pickle(py: Python<'_>, pickle: &[u8], tensors: Vec<Tensor>, is_pytorch: bool) -> PyResult<Self> {
        let (pickle, tensors) = (pickle.to_vec(), tensors.into_iter().map(|tensor| tensor.0).collect());
        let mut checkpoint = py.detach(|| tensorkeep::Checkpoint::from_pickle(pickle, tensors)).or_raise()?;
        if is_pytorch {
            checkpoint.set_convention(Convention::PyTorch);
        }
        Ok(checkpoint.into())
    }

    fn apply(&self, py: Python<'_>, rules: &Rules) -> PyResult<Self> {
        let (checkpoint, rules) = (self.0.clone(), rules.0.clone());
        waiting::abandonable(py, move || checkpoint.apply(&rules))?.map(Self::from).or_raise()
    }

    /// The same, with these kinds of doubtful result allowed.
    fn allowing(&self, kinds: Vec<String>) -> PyResult<Self> {
        let allowed = kinds.iter().try_fold((*self.0).clone(), |checkpoint, kind| Ok(checkpoint.allow(kind.parse()?)));
        allowed.map(Self::from).map_err(|error: Error| PyValueError::new_err(error.to_string()))
    }

    /// The same with more tensors and metadata.
    fn extended(&self, tensors: Vec<(String, Tensor)>, metadata: BTreeMap<String, String>) -> PyResult<Self> {
        let mut checkpoint = (*self.0).clone();
        for (name, tensor) in tensors {
            checkpoint.insert(&name, tensor.0).or_raise()?;
        }
        checkpoint.metadata_mut().extend(metadata);
        Ok(checkpoint.into())
    }

    /// The same with other values under these names.
    fn replaced(&self, tensors: Vec<(String, Tensor)>) -> PyResult<Self> {
        let mut checkpoint = (*self.0).clone();
        for (name, tensor) in tensors {
            checkpoint.replace(&name, tensor.0).or_raise()?;
        }
        Ok(checkpoint.into())
    }

    /// Tells it from another that has since taken its path: by its checksums, or else by when its files were written.
    fn fingerprint(&self) -> PyResult<u64> {
        let (mut hasher, mut seen_files) = (DefaultHasher::new(), HashSet::new());
        for tensor in self.0.tensors() {
            (tensor.name(), tensor.dtype(), tensor.shape(), tensor.recorded_crc()).hash(&mut hasher);
            if let Some(window) = tensor.stored_plainly().filter(|_| tensor.recorded_crc().is_none())
                && window.len() > 0
                && seen_files.insert(window.name().map(String::from))
                && let Some((file, _)) = window.on_disk(0).or_raise()?
            {
                file.metadata()?.modified().ok().hash(&mut hasher);
            }
        }
        Ok(hasher.finish())
    }

    fn prepare_load(&self, py: Python<'_>) -> PyResult<()> {
        let checkpoint = self.0.clone();
        waiting::abandonable(py, move || checkpoint.prepare_load())?.or_raise()
    }

    fn tensors(&self) -> Vec<Tensor> {
        self.0.tensors().iter().cloned().map(Tensor).collect()
    }

    fn names(&self) -> Vec<&str> {
        self.0.tensors().iter().map(tensorkeep::Tensor::name).collect()
    }

    fn tensor(&self, name: &str) -> PyResult<Tensor> {
        self.0.tensor(name).cloned().map(Tensor).or_raise()
    }

    fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    fn count(&self) -> usize {
        self.0.tensors().len()
    }

    /// The words that rules have given to layers which had others.
    fn new_layer_words(&self) -> HashSet<&str> {
        fn word(name: &str) -> Option<&str> {
            name.rsplit('.').nth(1)
        }
        let changes = self.0.changes().tensors.iter();
        let renamed = changes.filter(|change| change.sources.iter().any(|source| word(source) != word(&change.name)));
        renamed.filter_map(|change| word(&change.name)).collect()
    }

    fn ties(&self) -> Vec<Vec<&str>> {
        self.0.ties()
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        objects::value(py, self.0.values())
    }

    /// The place of the root, and the objects.
    fn objects<'py>(&self, py: Python<'py>) -> PyResult<Option<(usize, Bound<'py, PyList>)>> {
        let checkpoint = self.0.clone();
        let found = waiting::abandonable(py, move || checkpoint.objects())?.or_raise()?;
        found.map(|found| Ok((found.root, objects::list(py, found)?))).transpose()
    }

    fn metadata(&self) -> BTreeMap<String, String> {
        self.0.metadata().clone()
    }

    fn format(&self) -> Option<String> {
        self.0.format().map(|format| format.to_string())
    }

    fn python_classes(&self) -> Vec<String> {
        self.0.python_classes().into()
    }

    fn warnings(&self) -> Vec<String> {
        wording::warnings(self.0.warnings())
    }

    /// Each tensor's name with its text, with repeated layers folded and safe for a terminal.
    fn folded(&self, texts: Vec<String>) -> Vec<String> {
        let lines = text::fold(self.0.tensors().iter().map(tensorkeep::Tensor::name).zip(texts));
        lines.iter().map(|line| text::Escaped(&line.text).to_string()).collect()
    }
}

impl Checkpoint {
    /// One that names no convention is taken to follow PyTorch's, unless its format is at home in other frameworks.
    pub(crate) fn for_pytorch(&self) -> tensorkeep::Checkpoint {
        let mut checkpoint = (*self.0).clone();
        if self.0.convention().is_none() && !matches!(self.0.format(), Some(Format::Hdf5 | Format::Flax)) {
            checkpoint.set_convention(Convention::PyTorch);
        }
        checkpoint
    }
}
