//! NumPy arrays and scalars inside a pickle, and the arrays of libraries that pickle theirs as NumPy's.

use tensorkeep_core::{
    base::{Budget, DType, Result, malformed},
    tensor::{Storage, Tensor},
};

use super::dtypes;
use crate::{
    Value,
    containers::pickle::{Id, Object, Pickle},
    numpy::{NumpyType, TextType, axis_order},
};

/// The last part of the name of a NumPy function. Their modules moved from `numpy.core` to `numpy._core`.
fn numpy_name(global: &str) -> Option<&str> {
    global.strip_prefix("numpy.")?.rsplit('.').next()
}

fn numpy_call(pickle: &Pickle, id: Id) -> Option<(&str, Object<'_>)> {
    let (name, object) = pickle.call(id)?;
    Some((numpy_name(name)?, object))
}

/// What an array is made from, however it was pickled.
struct Parts {
    shape: Id,
    dtype: Id,
    data: Id,
    fortran: bool,
    /// Protocol 5 gives a permuted array's shape as it lies in memory, and the permutation that restores it.
    permutation: Option<Id>,
}

impl Parts {
    fn of(pickle: &Pickle, id: Id) -> Option<Self> {
        let (function, call) = pickle.call(id)?;
        let state = match (numpy_name(function), call.args) {
            (Some("_frombuffer"), &[data, dtype, shape, layout, ref permutation @ ..]) => {
                let fortran = pickle.text(layout) == Some("F");
                return Some(Self { shape, dtype, data, fortran, permutation: permutation.first().copied() });
            }
            (Some("_reconstruct"), _) => call.contents.state?,
            // dill and JAX each hand NumPy's function, its arguments and the state to a function of their own.
            (None, &[inner, _arguments, state, ..]) if numpy_name(pickle.global(inner)?)? == "_reconstruct" => state,
            _ => return None,
        };
        // A version comes first, except in the oldest files.
        let &[shape, dtype, fortran, data] = pickle.tuple(state)?.last_chunk()?;
        Some(Self { shape, dtype, data, fortran: pickle.int(fortran) == Some(1), permutation: None })
    }
}

/// A type's byte order, and what it was made from: a code such as `f4`, or a class that a library added.
fn type_spelling(pickle: &Pickle, id: Id) -> Option<(&str, Id)> {
    let ("dtype", dtype) = numpy_call(pickle, id)? else { return None };
    let byte_order = pickle.text(*pickle.tuple(dtype.contents.state?)?.get(1)?)?;
    Some((byte_order, *dtype.args.first()?))
}

fn numeric_type(pickle: &Pickle, id: Id) -> Option<NumpyType> {
    let (byte_order, kind) = type_spelling(pickle, id)?;
    match pickle.global(kind) {
        // ml_dtypes names its types as PyTorch does. They lived in JAX and TensorFlow before.
        Some(class) => {
            let dtype = dtypes::by_bare_name(class.rsplit('.').next()?).filter(|dtype| !dtype.is_packed())?;
            Some(NumpyType::of(byte_order, dtype))
        }
        None => NumpyType::new(byte_order, pickle.word(kind)?),
    }
}

/// The array at `id`, if it is one of numbers or booleans.
pub(super) fn array(pickle: &Pickle, id: Id, budget: &Budget) -> Result<Option<Tensor>> {
    let (id, true_type) = inside_mlx_array(pickle, id).unwrap_or((id, None));
    let Some(parts) = Parts::of(pickle, id) else { return Ok(None) };
    let bad = || malformed!("a NumPy array is not well formed");
    let contents = || {
        let (shape, data) = pickle.sizes(parts.shape).zip(pickle.bytes(parts.data, budget)?).ok_or_else(bad)?;
        Result::<_>::Ok((shape, Storage::stored(data, None)))
    };
    let Some(mut numpy) = numeric_type(pickle, parts.dtype) else {
        let class = type_spelling(pickle, parts.dtype).and_then(|(_, kind)| pickle.global(kind));
        let Some(class) = class.filter(|class| class.starts_with("ml_dtypes.")) else { return Ok(None) };
        let (shape, storage) = contents()?;
        return Tensor::of_unknown_type(class, Tensor::bytes_of(storage)?, shape).map(Some);
    };
    numpy.dtype = true_type.unwrap_or(numpy.dtype);
    let (shape, storage) = contents()?;
    let in_memory = axis_order(shape.len(), parts.fortran);
    let array = numpy.array(storage, shape, &in_memory)?;
    match parts.permutation.and_then(|order| pickle.sizes(order)) {
        Some(order) => array.permute(&order).map(Some).map_err(|_| bad()),
        None => Ok(Some(array)),
    }
}

/// The NumPy array that is an MLX array's state, and the type that it stands for if NumPy lacks that.
fn inside_mlx_array(pickle: &Pickle, id: Id) -> Option<(Id, Option<DType>)> {
    /// MLX's number for the type.
    const BFLOAT16: i64 = 12;
    let ("mlx.core.array", array) = pickle.call(id)? else { return None };
    let state = array.contents.state?;
    match pickle.tuple(state) {
        Some(&[inner, dtype]) => Some((inner, (pickle.int(dtype)? == BFLOAT16).then_some(DType::BF16))),
        _ => Some((state, None)),
    }
}

/// The list that holds the elements of an array of Python objects.
pub(super) fn object_elements(pickle: &Pickle, id: Id) -> Option<Id> {
    Parts::of(pickle, id).map(|parts| parts.data).filter(|&data| pickle.items(data).is_some())
}

/// A scalar such as `np.float32(0.5)`, as a tensor without axes.
pub(super) fn scalar(pickle: &Pickle, id: Id, budget: &Budget) -> Result<Option<Tensor>> {
    let Some(("scalar", Object { args: &[dtype, data], .. })) = numpy_call(pickle, id) else { return Ok(None) };
    let parts = numeric_type(pickle, dtype).filter(|numpy| !numpy.dtype.is_complex()).zip(pickle.bytes(data, budget)?);
    parts.map(|(dtype, data)| dtype.array(Storage::stored(data, None), [].into(), &[])).transpose()
}

/// An `np.str_` as text, or a vector of them, such as a classifier's labels, as a list.
pub(super) fn strings(pickle: &Pickle, id: Id, budget: &Budget) -> Result<Option<Value>> {
    let (dtype, data, is_vector) = match (numpy_call(pickle, id), Parts::of(pickle, id)) {
        (Some(("scalar", Object { args: &[dtype, data], .. })), _) => (dtype, data, false),
        (_, Some(parts)) if matches!(pickle.tuple(parts.shape), Some([_])) => (parts.dtype, parts.data, true),
        _ => return Ok(None),
    };
    let text = type_spelling(pickle, dtype).and_then(|(order, code)| TextType::new(order, pickle.word(code)?));
    let Some(text) = text else { return Ok(None) };
    let Some(data) = pickle.bytes(data, budget)? else { return Ok(None) };
    if is_vector { text.list(&data, budget) } else { text.one(&data, budget) }.map(Some)
}
