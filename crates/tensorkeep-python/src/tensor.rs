//! Lazy tensors, and reading them into Python's memory.

use std::{
    hash::{DefaultHasher, Hasher},
    mem,
    sync::atomic::Ordering,
};

use pyo3::prelude::*;
use tensorkeep::{Checkpoint, DType, Error, ErrorKind, Pattern, Rules, TensorData, TensorReader, Tolerance};

use crate::{
    errors::Raise,
    memory::{Memory, Pages, Target},
    waiting,
};

/// How much is read between two looks at whether Ctrl-C was pressed.
const BATCH: usize = 128 << 20;

type ReadRange = (String, u32, u64, u64, u64, u32);

#[pyclass(frozen, from_py_object, module = "tensorkeep._native")]
#[derive(Clone)]
pub(crate) struct Tensor(pub(crate) tensorkeep::Tensor);

pub(crate) fn dtype(name: &str) -> PyResult<DType> {
    name.parse::<DType>().or_raise()
}

#[pymethods]
impl Tensor {
    /// A view of a buffer, with no copy. Strides count elements.
    #[staticmethod]
    fn over(buffer: &Bound<'_, PyAny>, dtype: &str, shape: Vec<usize>, strides: Option<Vec<usize>>) -> PyResult<Self> {
        let (memory, dtype) = (Memory::of(buffer)?, self::dtype(dtype)?);
        let Some(strides) = strides else {
            return Ok(Self(TensorData::from_owner(memory, dtype, shape).or_raise()?.into()));
        };
        let count = memory.as_ref().len() * 8 / dtype.bits();
        TensorData::from_owner(memory, dtype, [count]).and_then(|flat| flat.view(shape, strides)).map(Self).or_raise()
    }

    /// One that `make` gives when a save reaches it.
    #[staticmethod]
    fn on_demand(make: Py<PyAny>, dtype: &str, shape: Vec<usize>) -> PyResult<Self> {
        let produce = move || {
            let made = Python::attach(|py| Ok::<_, PyErr>(make.bind(py).call0()?.extract::<Self>()?));
            made.map_err(Error::custom)?.0.read()
        };
        tensorkeep::Tensor::on_demand(produce, self::dtype(dtype)?, shape).map(Self).or_raise()
    }

    #[staticmethod]
    fn placeholder(dtype: &str, shape: Vec<usize>) -> PyResult<Self> {
        tensorkeep::Tensor::placeholder(self::dtype(dtype)?, shape).map(Self).or_raise()
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter(dtype)]
    fn dtype_name(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.shape().into()
    }

    #[getter]
    fn nbytes(&self) -> u64 {
        self.0.byte_len()
    }

    #[getter]
    fn is_float(&self) -> bool {
        self.0.dtype().is_float()
    }

    #[getter]
    fn encoding(&self) -> Option<&str> {
        self.0.encoding().map(|encoding| encoding.name())
    }

    #[getter]
    fn id(&self) -> Option<u64> {
        self.0.id().map(u64::from)
    }

    /// Where its values start in its file, if they lie there as they are.
    #[getter]
    fn offset(&self) -> Option<u64> {
        self.0.stored_plainly().map(|window| window.start())
    }

    fn with_id(&self, id: u64) -> Self {
        Self(self.0.clone().with_id(id.into()))
    }

    fn cast(&self, dtype: &str) -> PyResult<Self> {
        self.0.clone().cast(self::dtype(dtype)?).map(Self).or_raise()
    }

    /// The box between a start and an end on each axis.
    fn slice(&self, bounds: Vec<(usize, usize)>) -> PyResult<Self> {
        let mut rules = Rules::new();
        for (axis, ((start, end), &len)) in bounds.into_iter().zip(self.0.shape()).enumerate() {
            if (start, end) != (0, len) {
                rules = rules.slice(Pattern::predicate(|_| true), axis, start..end);
            }
        }
        let sliced = self.alone(self.0.name())?.apply(&rules).or_raise()?;
        Ok(Self(sliced.tensors()[0].clone()))
    }

    /// Whether both have the same values. It streams them.
    fn equals(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let (first, second) = (self.alone(other.0.name())?, other.alone(other.0.name())?);
        let diff = waiting::abandonable(py, move || first.diff(&second, Tolerance::default()))?;
        Ok(diff.or_raise()?.different.is_empty())
    }
}

impl Tensor {
    fn alone(&self, name: &str) -> PyResult<Checkpoint> {
        let mut checkpoint = Checkpoint::new();
        checkpoint.insert(name, self.0.clone()).or_raise()?;
        Ok(checkpoint)
    }
}

/// A checkpoint in which each tensor's name is its place.
fn numbered(tensors: Vec<Tensor>) -> PyResult<Checkpoint> {
    let mut checkpoint = Checkpoint::new();
    for (place, tensor) in tensors.into_iter().enumerate() {
        checkpoint.insert(&place.to_string(), tensor.0).or_raise()?;
    }
    Ok(checkpoint)
}

/// For each tensor, the place of the first that it is tied to, which may be its own.
#[pyfunction]
pub(crate) fn first_of_ties(tensors: Vec<Tensor>) -> PyResult<Vec<usize>> {
    let mut firsts: Vec<_> = (0..tensors.len()).collect();
    for names in numbered(tensors)?.ties() {
        let places = names.into_iter().map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        for &place in &places {
            firsts[place] = places[0];
        }
    }
    Ok(firsts)
}

/// Copies of the tensors, made on every core.
#[pyfunction]
pub(crate) fn snapshot(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<Vec<Tensor>> {
    let checkpoint = numbered(tensors)?;
    let copy = waiting::cancellable(py, true, move |_| checkpoint.materialize())?.or_raise()?;
    Ok(copy.tensors().iter().cloned().map(Tensor).collect())
}

/// Reads those of the tensors that have checksums against them, and keeps nothing.
#[pyfunction]
pub(crate) fn check(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<()> {
    const PIECE: u64 = 4 << 20;
    let checked = waiting::cancellable(py, false, move |cancel| {
        let (mut reader, mut buffer) = (TensorReader::default(), vec![0; PIECE as usize]);
        for Tensor(tensor) in tensors.iter().filter(|tensor| tensor.0.has_checksum()) {
            for start in (0..tensor.byte_len()).step_by(PIECE as usize) {
                if cancel.load(Ordering::Relaxed) {
                    return Err(ErrorKind::Cancelled.into());
                }
                let len = PIECE.min(tensor.byte_len() - start) as usize;
                reader.read_parts_into([(tensor, start, &mut buffer[..len])])?;
            }
        }
        reader.finish()
    });
    checked?.map(drop).or_raise()
}

/// A hash of each tensor's bytes, which is the same in every process that runs this build.
#[pyfunction]
pub(crate) fn fingerprints(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<Vec<u64>> {
    let mut hashers = vec![DefaultHasher::new(); tensors.len()];
    let checkpoint = numbered(tensors)?;
    let consume = |place: usize, bytes: &[u8]| {
        hashers[place].write(bytes);
        Ok::<_, Error>(())
    };
    py.detach(|| checkpoint.read_chunks(consume)).or_raise()?;
    Ok(hashers.iter().map(Hasher::finish).collect())
}

/// Reads that check their checksums together.
#[pyclass(module = "tensorkeep._native")]
#[derive(Default)]
pub(crate) struct Reader(TensorReader);

#[pymethods]
impl Reader {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// The checked pages of the tensors that can be mapped, each with its place in the list.
    fn map(&mut self, py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<Vec<(usize, Pages)>> {
        if !tensors.iter().any(|tensor| tensor.0.may_be_mapped()) {
            return Ok(Vec::new());
        }
        let mut reader = mem::take(&mut self.0);
        let (pages, reader) = waiting::abandonable(py, move || {
            (reader.map(&tensors.iter().map(|tensor| &tensor.0).collect::<Vec<_>>()), reader)
        })?;
        self.0 = reader;
        Ok(pages
            .or_raise()?
            .into_iter()
            .enumerate()
            .filter_map(|(place, pages)| Some((place, pages?.into())))
            .collect())
    }

    /// Fills each buffer with its tensor's bytes from the given start. Buffers that are `in_place` outlive an error.
    fn fill(&mut self, py: Python<'_>, parts: Vec<(Tensor, u64, Bound<'_, PyAny>)>, in_place: bool) -> PyResult<()> {
        let mut targets = Target::disjoint(parts.iter().map(|(_, _, buffer)| buffer))?;
        let sources: Vec<_> = parts.into_iter().map(|(tensor, start, _)| (tensor.0, start)).collect();
        let mut reader = mem::take(&mut self.0);
        let filled = waiting::cancellable(py, in_place, move |cancel| {
            let (mut batch, mut batch_len) = (Vec::new(), 0);
            for ((tensor, start), target) in sources.iter().zip(&mut targets) {
                for (piece, start) in target.bytes().chunks_mut(BATCH).zip((*start..).step_by(BATCH)) {
                    batch_len += piece.len();
                    batch.push((tensor, start, piece));
                    if batch_len >= BATCH {
                        reader.read_parts_into(batch.drain(..))?;
                        batch_len = 0;
                    }
                    if cancel.load(Ordering::Relaxed) {
                        return Err(ErrorKind::Cancelled.into());
                    }
                }
            }
            reader.read_parts_into(batch)?;
            Ok::<_, Error>(reader)
        });
        self.0 = filled?.or_raise()?;
        Ok(())
    }

    /// The checksums of what was read of storages that are not yet whole, for another rank to `adopt`.
    fn ranges(&self) -> Vec<ReadRange> {
        self.0.ranges()
    }

    fn adopt(&mut self, ranges: Vec<ReadRange>) {
        self.0.adopt(&ranges);
    }

    /// Checks the checksums: all that cover what was read, or only those of which every byte was. Returns how many
    /// values overflowed in casts.
    fn finish(&mut self, py: Python<'_>, whole_storages: bool) -> PyResult<u64> {
        let reader = mem::take(&mut self.0);
        waiting::abandonable(py, move || if whole_storages { reader.finish() } else { reader.finish_viewed() })?
            .or_raise()
    }
}
