//! A [`Value`] as JSON, without loss.
//!
//! What JSON lacks is an object with keys that start with `$`. A map's own key that starts with `$` gets a second one.

use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};
use core::{cell::Cell, fmt};

use serde::{
    Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
    ser::SerializeMap,
};
use tensorkeep_core::base::{Budget, Error, Limits, NESTING_CEILING, Result, budget, invalid};

use crate::Value;

/// The JSON form of a value. A tensor is written as `null`.
pub struct Json<T>(pub T);

impl Value {
    /// The value as `inspect --json` prints it, for any serde serializer.
    ///
    /// A tensor is `null`. What else JSON lacks, such as bytes or NaN, is an object whose key starts with `$`.
    pub fn as_json(&self) -> impl Serialize + '_ {
        Json(self)
    }

    /// The value that [`as_json`](Self::as_json) gives this text for. Any plain JSON is one.
    pub fn from_json(json: &str) -> Result<Self> {
        let damaged = |error| invalid!("it is not JSON: {error}");
        serde_json::from_str::<de::IgnoredAny>(json).map_err(damaged)?;
        parse(json.as_bytes(), &budget!(Limits::default(), index_bytes), damaged)
    }
}

impl Serialize for Json<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null | Value::Tensor(_) => serializer.serialize_unit(),
            Value::Bool(value) => serializer.serialize_bool(*value),
            Value::Int(value) if (i64::MIN.into()..=u64::MAX.into()).contains(value) => {
                serializer.serialize_i128(*value)
            }
            Value::Int(value) => serializer.collect_map([("$int", value.to_string())]),
            Value::Float(value) if value.is_finite() => serializer.serialize_f64(*value),
            Value::Float(value) => serializer.collect_map([("$float", value.to_string())]),
            Value::Text(text) => serializer.serialize_str(text),
            Value::Bytes(bytes) => serializer.collect_map([("$bytes", hex::encode(bytes))]),
            Value::List(items) => serializer.collect_seq(items.iter().map(Json)),
            Value::Map(entries) => serializer.collect_map(
                entries
                    .iter()
                    .map(|(key, value)| (format!("{}{key}", if key.starts_with('$') { "$" } else { "" }), Json(value))),
            ),
            Value::Object { class, content } => {
                let mut map = serializer.serialize_map(Some(2))?;
                map.serialize_entry("$class", class)?;
                map.serialize_entry("$content", &Json(&**content))?;
                map.end()
            }
        }
    }
}

/// Parses the JSON form of a value, and spends what it takes. `damaged` puts a fault in the JSON into words.
pub(crate) fn parse(json: &[u8], budget: &Budget, damaged: impl Fn(serde_json::Error) -> Error) -> Result<Value> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    // The reader bounds its own depth. An object is two levels here, and one in the file that it came from.
    parser.disable_recursion_limit();
    let refusal = Cell::new(None);
    let reader = Reader { levels: 2 * NESTING_CEILING + 2, budget, refusal: &refusal };
    reader.deserialize(&mut parser).map_err(|error| refusal.take().unwrap_or_else(|| damaged(error)))
}

/// Reads one value.
#[derive(Clone, Copy)]
struct Reader<'a> {
    /// How much deeper the value may nest.
    levels: u64,
    budget: &'a Budget,
    /// The budget's error, which a serde error could carry only as text.
    refusal: &'a Cell<Option<Error>>,
}

impl Reader<'_> {
    fn within_budget<E: de::Error>(&self, spent: Result<()>) -> Result<(), E> {
        spent.map_err(|error| {
            self.refusal.set(Some(error));
            E::custom("over the limit")
        })
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let levels = self.levels.checked_sub(1).ok_or_else(|| de::Error::custom("values nest too deeply"))?;
        deserializer.deserialize_any(Self { levels, ..self })
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Int(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Int(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Float(value))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.within_budget(self.budget.spend_allocation(text.len() as u64))?;
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            self.within_budget(self.budget.push(&mut items, item))?;
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            self.within_budget(self.budget.spend_allocation(key.len() as u64))?;
            let value = map.next_value_seed(self)?;
            self.within_budget(self.budget.push(&mut entries, (key, value)))?;
        }
        untag(entries).ok_or_else(|| de::Error::custom("a tagged value is not well formed"))
    }
}

fn untag(mut entries: Vec<(String, Value)>) -> Option<Value> {
    match entries.as_mut_slice() {
        [(tag, Value::Text(text))] if tag == "$int" => text.parse().ok().map(Value::Int),
        [(tag, Value::Text(text))] if tag == "$float" => text.parse().ok().map(Value::Float),
        [(tag, Value::Text(text))] if tag == "$bytes" => hex::decode(text).ok().map(Value::Bytes),
        [(tag, Value::Text(class)), (_, content)] if tag == "$class" => {
            Some(Value::Object { class: core::mem::take(class), content: core::mem::take(content).into() })
        }
        plain => {
            plain.iter_mut().filter(|(key, _)| key.starts_with("$$")).for_each(|(key, _)| key.replace_range(..1, ""));
            Some(Value::Map(entries))
        }
    }
}
