//! Values and a pickle's objects, as Python data.

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyDict, PyInt, PyList},
};
use tensorkeep::{Value, adapter::Object};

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
pub(crate) fn list(py: Python<'_>, objects: Vec<Object>) -> PyResult<Bound<'_, PyList>> {
    let list = PyList::empty(py);
    for object in objects {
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
