//! What one step holds, on its way to disk.

use std::sync::{Arc, atomic::AtomicBool};

use ciborium::Value as Cbor;
use serde::Serialize;
use tensorkeep_core::base::{Allow, Result, invalid};
use tensorkeep_formats::Value;

use crate::{
    checkpoint::Checkpoint,
    load::{module::ModuleRecord, plan::RecordError},
};

/// A snapshot of a run: named parts that are saved together or not at all. It is cheap to clone.
///
/// A name is made of letters, digits, `_` and `-`. A bad or repeated name, or a state that can't be stored, is an error
/// from the save.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Parts {
    pub(super) parts: Vec<(String, Result<Content>)>,
    pub(super) metric: Option<f64>,
    pub(super) cancel: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Tensors(Box<Checkpoint>),
    State(Value),
}

impl Parts {
    /// No parts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds tensors: a model's [`ModuleRecord`], or any [`Checkpoint`].
    pub fn tensors(mut self, name: &str, tensors: impl Into<ModuleRecord>) -> Self {
        let checkpoint = tensors.into().checkpoint().cloned().map_err(|error| match error {
            RecordError::Io(error) => error,
            other => invalid!("{other}"),
        });
        // An optimizer has no state before its first step.
        self.parts
            .push((name.into(), checkpoint.map(|checkpoint| Content::Tensors(checkpoint.allow(Allow::Empty).into()))));
        self
    }

    /// Adds any serde state, such as the epoch and a random generator.
    pub fn state(mut self, name: &str, state: &impl Serialize) -> Self {
        let value = Cbor::serialized(state).ok().and_then(to_value);
        let value = value
            .ok_or_else(|| invalid!("the state `{name}` can't be stored; a map's keys must be strings or integers"));
        self.parts.push((name.into(), value.map(Content::State)));
        self
    }

    /// Sets the number by which the best step is chosen. One that is not finite counts as none.
    pub fn metric(self, metric: f64) -> Self {
        Self { metric: Some(metric).filter(|metric| metric.is_finite()), ..self }
    }

    /// Stops the save soon after `flag` is set, as [`SaveOptions::cancel_on`](crate::SaveOptions::cancel_on) does.
    ///
    /// A save that is stopped leaves no step, and removes none.
    pub fn cancel_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancel: flag, ..self }
    }
}

/// CBOR's values are serde's, and unlike JSON's they keep NaN and wide integers.
fn to_value(cbor: Cbor) -> Option<Value> {
    let key =
        |key: Cbor| key.as_integer().map(|number| i128::from(number).to_string()).or_else(|| key.into_text().ok());
    Some(match cbor {
        Cbor::Null => Value::Null,
        Cbor::Bool(value) => Value::Bool(value),
        Cbor::Float(value) => Value::Float(value),
        Cbor::Text(text) => Value::Text(text),
        Cbor::Bytes(bytes) => Value::Bytes(bytes),
        Cbor::Array(items) => Value::List(items.into_iter().map(to_value).collect::<Option<_>>()?),
        Cbor::Map(entries) => {
            Value::Map(entries.into_iter().map(|(name, value)| key(name).zip(to_value(value))).collect::<Option<_>>()?)
        }
        // As everywhere in a `Value`, an integer beyond `i128` is its decimal text.
        number => number
            .deserialized()
            .map(Value::Int)
            .or_else(|_| number.deserialized::<u128>().map(|wide| Value::Text(wide.to_string())))
            .ok()?,
    })
}
