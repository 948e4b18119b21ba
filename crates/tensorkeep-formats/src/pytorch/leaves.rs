//! Python objects that are one plain value, or that serve as a dict's key.

use std::borrow::Cow;

use tensorkeep_core::{
    base::{Budget, DType, Result},
    tensor::Tensor,
};

use super::{arrays, storage::class_name};
use crate::{
    Value,
    containers::pickle::{Id, Node, Object, Pickle},
};

/// A tuple with more members than this is no key that a person would look up by name.
const LONGEST_KEY_TUPLE: usize = 16;

/// The value of the object at `id`, unless it has members to visit. What it takes is spent from `budget`.
pub(super) fn leaf(pickle: &Pickle, id: Id, budget: &Budget) -> Result<Option<Value>> {
    if let Some(text) = pickle.text(id).or_else(|| class_name(pickle, id)) {
        budget.spend_allocation(text.len() as u64)?;
        return Ok(Some(Value::Text(text.into())));
    }
    if let Some(bytes) = pickle.bytes(id, budget)? {
        budget.spend_allocation(bytes.len())?;
        return Ok(Some(Value::Bytes(bytes.to_vec()?)));
    }
    if let Some(scalar) = arrays::scalar(pickle, id, budget)? {
        return number(scalar).map(Some);
    }
    if let Some(strings) = arrays::strings(pickle, id, budget)? {
        return Ok(Some(strings));
    }
    Ok(match &pickle[id] {
        Node::None => Some(Value::Null),
        Node::Bool(value) => Some(Value::Bool(*value)),
        Node::Int(value) => Some(Value::Int((*value).into())),
        Node::BigInt(digits) => {
            budget.spend_allocation(digits.len() as u64)?;
            Some(digits.parse().map_or_else(|_| Value::Text(digits.to_string()), Value::Int))
        }
        Node::Float(value) => Some(Value::Float(*value)),
        _ => as_text(pickle, id, budget)?.map(Value::Text),
    })
}

fn number(scalar: Tensor) -> Result<Value> {
    Ok(match scalar.dtype {
        DType::Bool => Value::Bool(scalar.read()?.as_bytes() != [0]),
        DType::U64 => Value::Int(scalar.read()?.as_slice::<u64>()?[0].into()),
        dtype if dtype.is_int() => Value::Int(scalar.cast(DType::I64)?.read()?.as_slice::<i64>()?[0].into()),
        _ => Value::Float(scalar.cast(DType::F64)?.read()?.as_slice()?[0]),
    })
}

/// Paths and devices, as Python prints them.
fn as_text(pickle: &Pickle, id: Id, budget: &Budget) -> Result<Option<String>> {
    let Some((class, object)) = pickle.call(id) else { return Ok(None) };
    let separator = match class {
        "torch.device" => ":",
        _ if class.starts_with("pathlib.") && class.ends_with("WindowsPath") => "\\",
        _ if class.starts_with("pathlib.") && class.ends_with("PosixPath") => "/",
        _ => return Ok(None),
    };
    let mut text = String::new();
    for &part in object.args {
        let part = pickle.text(part).map(Cow::from).or_else(|| Some(pickle.int(part)?.to_string().into()));
        let Some(part) = part else { return Ok(None) };
        budget.spend_allocation((part.len() + separator.len()) as u64)?;
        if !text.is_empty() && !text.ends_with(separator) {
            text += separator;
        }
        text += &part;
    }
    Ok(Some(text))
}

/// A dict's key as Python's `str` prints it, or an enum's value. Any other, like a tensor, goes by its `position`.
pub(super) fn key(pickle: &Pickle, id: Id, position: usize, budget: &Budget) -> Result<String> {
    let part = |id, quote: &str| {
        let value = match (leaf(pickle, id, budget)?, enum_value(pickle, id)) {
            (None, Some(inner)) => leaf(pickle, inner, budget)?,
            (value, _) => value,
        };
        Result::<_>::Ok(match value {
            Some(Value::Text(text)) if quote.is_empty() => Some(text),
            Some(Value::Text(text)) => Some([quote, &text, quote].concat()),
            Some(Value::Bytes(bytes)) => Some(String::from_utf8_lossy(&bytes).into()),
            Some(Value::Int(value)) => Some(value.to_string()),
            Some(Value::Float(value)) => Some(python_float(value)),
            Some(Value::Bool(value)) => Some(if value { "True" } else { "False" }.into()),
            Some(Value::Null) => Some("None".into()),
            _ => None,
        })
    };
    let text = match pickle.tuple(id).filter(|items| items.len() <= LONGEST_KEY_TUPLE) {
        Some(items) => {
            let parts: Option<Vec<_>> = items.iter().map(|&item| part(item, "'")).collect::<Result<_>>()?;
            parts.map(|parts| format!("({}{})", parts.join(", "), if parts.len() == 1 { "," } else { "" }))
        }
        None => part(id, "")?,
    };
    Ok(text.unwrap_or_else(|| format!("#{position}")))
}

/// An enum's member is pickled as a call of its class with its value, and nothing more.
fn enum_value(pickle: &Pickle, id: Id) -> Option<Id> {
    match pickle.object(id)? {
        Object { args: &[value], contents, .. } if contents.state.is_none() => Some(value),
        _ => None,
    }
}

/// Rust turns to exponents at the same sizes as Python, which gives them a sign and two digits.
fn python_float(value: f64) -> String {
    let text = format!("{value:?}").to_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
