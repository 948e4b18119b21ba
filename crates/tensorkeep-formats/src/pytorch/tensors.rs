//! The calls by which a pickle asks PyTorch to rebuild a tensor, turned into descriptions.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Axes, DType, Error, Result, malformed, shape, unsupported},
    tensor::{Body, Content, Step, Tensor},
};

use super::{
    arrays, dtypes, legacy,
    storage::{Storages, class_name},
};
use crate::{
    Opening,
    common::cost,
    containers::pickle::{Id, Node, Object, Pickle},
};

/// A parameter wraps a subclass that wraps a tensor that wraps a storage. Many more is a cycle.
const MOST_WRAPPERS: usize = 16;

pub(super) struct Rebuilder<'a> {
    pub(super) pickle: &'a Pickle,
    pub(super) opening: &'a Opening,
    storages: &'a mut dyn Storages,
    /// Tensors that make a storage of their own, kept so that two references to one stay tied.
    made: HashMap<Id, Tensor>,
    wrappers: usize,
}

impl<'a> Rebuilder<'a> {
    pub(super) fn new(pickle: &'a Pickle, storages: &'a mut dyn Storages, opening: &'a Opening) -> Self {
        Self { pickle, opening, storages, made: HashMap::new(), wrappers: 0 }
    }

    /// The tensor that the object at `id` stands for, if it stands for one.
    pub(super) fn tensor(&mut self, id: Id) -> Result<Option<Tensor>> {
        let pickle = self.pickle;
        if let (&Node::Persistent(key), None) = (&pickle[id], class_name(pickle, id)) {
            return self.storages.resolve(pickle, key).map(Some);
        }
        let Some((function, object)) = pickle.call(id) else { return Ok(None) };
        if let Some(known) = self.made.get(&id) {
            return Ok(Some(known.clone()));
        }
        let made = match (function, object.args) {
            ("torch.storage._load_from_bytes", &[bytes]) => {
                let file = pickle.bytes(bytes, &self.opening.index)?.ok_or_else(|| bad_call(function))?;
                Some(legacy::embedded_storage(&file, self.opening)?)
            }
            _ if function.starts_with("torch.") => match self.nested(|this| this.call(function, object))? {
                Some(encoded) if encoded.is_decoded() => Some(encoded),
                other => return Ok(other),
            },
            _ => arrays::array(pickle, id, &self.opening.index)?,
        };
        if let Some(tensor) = &made {
            self.opening.index.spend(cost::tensor(tensor) + cost::STORAGE)?;
            self.made.insert(id, tensor.clone());
        }
        Ok(made)
    }

    fn nested(&mut self, inner: impl FnOnce(&mut Self) -> Result<Option<Tensor>>) -> Result<Option<Tensor>> {
        if self.wrappers == MOST_WRAPPERS {
            return Err(malformed!("a tensor refers to itself"));
        }
        self.wrappers += 1;
        let tensor = inner(self);
        self.wrappers -= 1;
        tensor
    }

    fn call(&mut self, function: &str, object: Object<'a>) -> Result<Option<Tensor>> {
        let pickle = self.pickle;
        let state = object.contents.state.and_then(|state| pickle.tuple(state)).unwrap_or_default();
        let name = function.rsplit('.').next().unwrap_or(function);
        let tensor = match (name, object.args) {
            ("_rebuild_tensor", &[storage, offset, shape, strides]) => {
                self.view([storage, offset, shape, strides], None)?
            }
            ("_rebuild_tensor_v2", &[storage, offset, shape, strides, _grad, _hooks, ref flags @ ..]) => {
                let tensor = self.view([storage, offset, shape, strides], None)?;
                self.flagged(tensor, flags)
            }
            ("_rebuild_tensor_v3", &[storage, offset, shape, strides, _grad, _hooks, dtype, ref flags @ ..]) => {
                let Some(known) = known_dtype(pickle, dtype)? else {
                    let storage = self.tensor(storage)?.filter(is_stored).ok_or_else(|| bad_call(function))?;
                    return self.of_unknown_type(dtype, storage, shape).map(Some);
                };
                let tensor = self.view([storage, offset, shape, strides], Some(known))?;
                self.flagged(tensor, flags)
            }
            ("_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter" | "Variable", &[data, ..]) => {
                return self.tensor(data);
            }
            // Before 0.1.7 the data is in the state, followed by a gradient.
            ("Parameter" | "Variable", []) => return state.first().map_or(Ok(None), |&data| self.tensor(data)),
            ("_rebuild_from_type" | "_rebuild_from_type_v2", &[inner, _class, args, _state]) => {
                let (inner, args) = pickle.global(inner).zip(pickle.tuple(args)).ok_or_else(|| bad_call(function))?;
                return self.nested(|this| this.call(inner, Object { args, ..object }));
            }
            ("_rebuild_meta_tensor_no_storage", &[dtype, shape, ..]) => {
                let Some(dtype) = known_dtype(pickle, dtype)? else {
                    return self.of_unknown_type(dtype, Tensor::no_bytes()?, shape).map(Some);
                };
                let shape = unpacked_shape(dtype, pickle.sizes(shape).ok_or_else(|| bad_call(function))?);
                Tensor::placeholder(dtype, shape)?
            }
            // Devices without storages save a copy, which may be in a type that NumPy has.
            (
                "_rebuild_device_tensor_from_numpy"
                | "_rebuild_device_tensor_from_cpu_tensor"
                | "_rebuild_xla_tensor"
                | "_rebuild_mlc_tensor",
                &[data, dtype, ..],
            ) => self.tensor(data)?.ok_or_else(|| bad_call(function))?.cast(self::dtype(pickle, dtype)?)?,
            ("_rebuild_sparse_tensor" | "_rebuild_sparse_csr_tensor", &[layout, data]) => {
                self.sparse(function, layout, data)?
            }
            ("_rebuild_qtensor", &[storage, offset, shape, strides, parameters, ..]) => {
                self.quantized(function, [storage, offset, shape, strides], parameters)?
            }
            ("_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3" | "_rebuild_qtensor", _) => {
                return Err(bad_call(function));
            }
            // In 0.1, a tensor is an instance of a class such as `torch.FloatTensor`.
            _ => match (dtypes::by_class(function, "Tensor"), state) {
                (Some(_), &[storage, offset, shape, strides]) => self.view([storage, offset, shape, strides], None)?,
                _ => return Ok(None),
            },
        };
        Ok(Some(tensor))
    }

    pub(super) fn view(&mut self, [storage, offset, shape, strides]: [Id; 4], dtype: Option<DType>) -> Result<Tensor> {
        let bad = || malformed!("a tensor's storage, offset, shape or strides are not well formed");
        let storage = self.tensor(storage)?.ok_or_else(bad)?;
        let (shape, strides) = self.pickle.sizes(shape).zip(self.pickle.sizes(strides)).ok_or_else(bad)?;
        // A storage of an unknown class.
        if let Some(encoding) = storage.encoding().filter(|encoding| encoding.decoder.is_none()) {
            return Tensor::of_unknown_type(encoding.name(), encoding.parts()[0].clone(), shape);
        }
        strided(&storage, dtype.unwrap_or(storage.dtype), self.pickle.size(offset).ok_or_else(bad)?, shape, &strides)
    }

    /// The size of its elements is unknown too, so the whole storage stands for its bytes.
    fn of_unknown_type(&self, dtype: Id, storage: Tensor, shape: Id) -> Result<Tensor> {
        let shape = self.pickle.sizes(shape).ok_or_else(|| malformed!("a tensor's shape is not well formed"))?;
        Tensor::of_unknown_type(self.pickle.global(dtype).unwrap_or_default(), storage, shape)
    }

    /// Applies the conjugation and negation that PyTorch had put off.
    fn flagged(&self, mut tensor: Tensor, flags: &[Id]) -> Tensor {
        /// PyTorch has two, and a file could have each of its tensors search a long dict.
        const MOST_FLAGS: usize = 16;
        let flags = flags.first().and_then(|&dict| self.pickle.object(dict));
        for &(flag, value) in flags.iter().flat_map(|dict| &dict.contents.entries).take(MOST_FLAGS) {
            match (self.pickle.text(flag), self.pickle.int(value)) {
                (Some("conj"), Some(1)) => tensor = tensor.then(Step::Conjugate),
                (Some("neg"), Some(1)) => tensor = tensor.then(Step::Negate),
                _ => {}
            }
        }
        tensor
    }
}

/// Whether it views bytes that lie in the file. Only those can be another tensor's storage: a decoder gives whole
/// elements of its own type, and nothing else.
pub(super) fn is_stored(tensor: &Tensor) -> bool {
    matches!(&tensor.body, Body::View(view) if matches!(view.storage.content, Content::Stored { .. }))
}

/// A view of `storage`, a tensor of one axis, whose offset and strides count elements of `dtype`.
pub(super) fn strided(
    storage: &Tensor,
    dtype: DType,
    first: u64,
    shape: Axes<usize>,
    strides: &[u64],
) -> Result<Tensor> {
    let whole = match &storage.body {
        Body::View(whole)
            if is_stored(storage)
                && strides.len() == shape.len()
                && whole.steps.iter().all(|&step| step == Step::SwapBytes) =>
        {
            whole
        }
        _ => return Err(malformed!("a tensor's shape, strides and storage are inconsistent")),
    };
    let unit = if dtype.is_packed() { DType::U8 } else { dtype };
    let bytes = |elements: u64| elements.saturating_mul(unit.width() as u64);
    let (offset, strides) = (whole.offset.saturating_add(bytes(first)), strides.iter().map(|&stride| bytes(stride)));
    let view = Tensor::view(whole.storage.clone(), unit, shape, offset, strides.collect())?;
    let view = whole.steps.iter().fold(view, |view, &step| view.then(step));
    if !dtype.is_packed() {
        return Ok(view);
    }
    let shape = unpacked_shape(dtype, view.shape.clone());
    shape::byte_len(dtype, &shape).map(|_| Tensor::new(dtype, shape, Body::Packed(view.into())))
}

/// PyTorch's last axis counts the bytes of a packed type, and ours counts values.
fn unpacked_shape(dtype: DType, shape: Axes<usize>) -> Axes<usize> {
    match shape.split_last() {
        _ if !dtype.is_packed() => shape,
        Some((last, outer)) => [outer, &[last.saturating_mul(2)]].concat().into(),
        None => [2].into(),
    }
}

pub(super) fn bad_call(function: &str) -> Error {
    malformed!("the arguments of `{function}` are not well formed")
}

/// None for a type that is newer than this library.
pub(crate) fn known_dtype(pickle: &Pickle, id: Id) -> Result<Option<DType>> {
    let name = pickle.global(id).ok_or_else(|| malformed!("a tensor's element type is not well formed"))?;
    Ok(dtypes::by_name(name))
}

/// The type that a global such as `torch.float32` names.
fn dtype(pickle: &Pickle, id: Id) -> Result<DType> {
    let name = pickle.global(id).unwrap_or_default();
    dtypes::by_name(name).ok_or_else(|| unsupported!("the element type `{name}` is unknown"))
}
