//! NumPy arrays and scalars inside a pickle.

use crate::{
    base::{Budget, Result, malformed},
    checkpoint::Value,
    formats::{
        containers::pickle::{Id, Object, Pickle},
        numpy::{NumpyType, TextType, axis_order},
    },
    tensor::{Storage, Tensor},
};

/// The last part of the name of a NumPy function. Their modules moved from `numpy.core` to `numpy._core`.
fn numpy_call(pickle: &Pickle, id: Id) -> Option<(&str, Object<'_>)> {
    let (name, object) = pickle.call(id)?;
    Some((name.strip_prefix("numpy.")?.rsplit('.').next()?, object))
}

/// An array's shape, type, whether it is in Fortran order, and its data.
fn state(pickle: &Pickle, id: Id) -> Option<[Id; 4]> {
    let ("_reconstruct", array) = numpy_call(pickle, id)? else { return None };
    // A version comes first, except in the oldest files.
    pickle.tuple(array.contents.state?)?.last_chunk().copied()
}

/// A type's byte order and code, such as `<` and `f4`.
fn type_spelling(pickle: &Pickle, id: Id) -> Option<(&str, &str)> {
    let ("dtype", dtype) = numpy_call(pickle, id)? else { return None };
    let byte_order = pickle.text(*pickle.tuple(dtype.contents.state?)?.get(1)?)?;
    Some((byte_order, pickle.word(*dtype.args.first()?)?))
}

fn numeric_type(pickle: &Pickle, id: Id) -> Option<NumpyType> {
    type_spelling(pickle, id).and_then(|(byte_order, code)| NumpyType::new(byte_order, code))
}

/// The array at `id`, if it is one of numbers or booleans.
pub(super) fn array(pickle: &Pickle, id: Id, budget: &Budget) -> Result<Option<Tensor>> {
    let (shape, dtype, fortran, data, order) = match (numpy_call(pickle, id), state(pickle, id)) {
        (_, Some([shape, dtype, fortran, data])) => (shape, dtype, pickle.int(fortran) == Some(1), data, None),
        (Some(("_frombuffer", Object { args: &[data, dtype, shape, layout, ref order @ ..], .. })), _) => {
            (shape, dtype, pickle.text(layout) == Some("F"), data, order.first().and_then(|&order| pickle.sizes(order)))
        }
        _ => return Ok(None),
    };
    let Some(dtype) = numeric_type(pickle, dtype) else { return Ok(None) };
    let bad = || malformed!("a NumPy array is not well formed");
    let (shape, data) = pickle.sizes(shape).zip(pickle.bytes(data, budget)?).ok_or_else(bad)?;
    let (storage, in_memory) = (Storage::stored(data, None), axis_order(shape.len(), fortran));
    let array = dtype.array(storage, shape, &in_memory)?;
    // Protocol 5 gives a permuted array's shape as it lies in memory, and the permutation that restores it.
    order.map_or(Ok(array.clone()), |order| array.permute(&order).map_err(|_| bad())).map(Some)
}

/// The list that holds the elements of an array of Python objects.
pub(super) fn object_elements(pickle: &Pickle, id: Id) -> Option<Id> {
    state(pickle, id).map(|[.., data]| data).filter(|&data| pickle.items(data).is_some())
}

/// A scalar such as `np.float32(0.5)`, as a tensor without axes.
pub(super) fn scalar(pickle: &Pickle, id: Id, budget: &Budget) -> Result<Option<Tensor>> {
    let Some(("scalar", Object { args: &[dtype, data], .. })) = numpy_call(pickle, id) else { return Ok(None) };
    let parts = numeric_type(pickle, dtype).filter(|numpy| !numpy.dtype.is_complex()).zip(pickle.bytes(data, budget)?);
    parts.map(|(dtype, data)| dtype.array(Storage::stored(data, None), [].into(), &[])).transpose()
}

/// An `np.str_` as text, or a vector of them, such as a classifier's labels, as a list.
pub(super) fn strings(pickle: &Pickle, id: Id, budget: &Budget) -> Result<Option<Value>> {
    let (dtype, data, is_vector) = match (numpy_call(pickle, id), state(pickle, id)) {
        (Some(("scalar", Object { args: &[dtype, data], .. })), _) => (dtype, data, false),
        (_, Some([shape, dtype, _, data])) if matches!(pickle.tuple(shape), Some([_])) => (dtype, data, true),
        (Some(("_frombuffer", Object { args: &[data, dtype, shape, ..], .. })), _)
            if matches!(pickle.tuple(shape), Some([_])) =>
        {
            (dtype, data, true)
        }
        _ => return Ok(None),
    };
    let text = type_spelling(pickle, dtype).and_then(|(byte_order, code)| TextType::new(byte_order, code));
    let Some(text) = text else { return Ok(None) };
    let Some(data) = pickle.bytes(data, budget)? else { return Ok(None) };
    if is_vector { text.list(&data, budget) } else { text.one(&data, budget) }.map(Some)
}
