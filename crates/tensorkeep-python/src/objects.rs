//! Values and a pickle's objects, as Python data.

use std::mem;

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyDict, PyInt, PyList},
};
use tensorkeep::{
    Value,
    adapter::{Object, Objects},
};

use crate::tensor::Tensor;

/// An instance of a class is the dict of its attributes.
pub(crate) fn value<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Int(value) => value.into_bound_py_any(py),
        Value::Float(value) => value.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::List(items) => {
            items.iter().map(|item| self::value(py, item)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Map(entries) => {
            let dict = PyDict::new(py);
            for (key, member) in entries {
                dict.set_item(key, self::value(py, member)?)?;
            }
            Ok(dict.into_any())
        }
        Value::Object { content, .. } => self::value(py, content),
        _ => Ok(py.None().into_bound(py)),
    }
}

/// A plain value is itself, and any other object a tuple that starts with its kind. `_objects.py` reads them.
///
/// Most of a state dict's objects only serve to rebuild plain tensors. Those are given as stored, and the rest as `None`.
pub(crate) fn list(py: Python<'_>, objects: Objects) -> PyResult<Bound<'_, PyList>> {
    let list = PyList::empty(py);
    for object in needed(objects) {
        match object {
            Object::Plain(plain) => list.append(value(py, &plain)?),
            Object::BigInt(digits) => list.append(py.get_type::<PyInt>().call1((digits,))?),
            Object::Bytes(tensor) => list.append(("bytes", Tensor(*tensor))),
            Object::Tuple(items) => list.append(("tuple", items)),
            Object::Global { module, name } => list.append(("global", module, name)),
            Object::Stored { tensor, class, device } => list.append(("stored", Tensor(*tensor), class, device)),
            Object::Call(call) => {
                let tensor = call.tensor.map(Tensor);
                list.append((
                    "call",
                    call.function,
                    call.args,
                    call.keywords,
                    call.items,
                    call.entries,
                    call.state,
                    tensor,
                    call.callable,
                    call.is_new,
                    call.base,
                ))
            }
        }?;
    }
    Ok(list)
}

/// The objects with each plain tensor in place of its call, and nothing in place of those that the root doesn't reach.
fn needed(objects: Objects) -> Vec<Object> {
    let (mut all, mut waiting) = (objects.list, vec![objects.root]);
    let nothing = || Object::Plain(Value::Null);
    let mut needed: Vec<_> = all.iter().map(|_| None).collect();
    while let Some(place) = waiting.pop() {
        if needed[place].is_some() {
            continue;
        }
        let mut object = mem::replace(&mut all[place], nothing());
        if let Object::Call(call) = &mut object
            && call.is_plain_tensor
            && let Object::Stored { device, .. } = &mut all[call.args[0]]
            && let Some(tensor) = call.tensor.take()
        {
            object = Object::Stored { tensor: tensor.into(), class: None, device: device.take() };
        }
        waiting.extend(object.references());
        needed[place] = Some(object);
    }
    needed.into_iter().map(|object| object.unwrap_or_else(nothing)).collect()
}
