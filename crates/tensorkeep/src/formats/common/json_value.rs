//! A [`Value`] as JSON, without loss.
//!
//! What JSON lacks is an object with keys that start with `$`. A map's own key that starts with `$` gets a second one.

use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};
use core::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
    ser::SerializeMap,
};

use crate::{base::NESTING_CEILING, checkpoint::Value};

/// The JSON form of a value. A tensor is written as `null`.
pub(crate) struct Json<T>(pub(crate) T);

impl Value {
    /// The value as `inspect --json` prints it, for any serde serializer.
    ///
    /// A tensor is `null`. What else JSON lacks, such as bytes or NaN, is an object whose key starts with `$`.
    pub fn as_json(&self) -> impl Serialize + '_ {
        Json(self)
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

/// Parses JSON that may hold values, which bound their own depth.
pub(crate) fn parse<T: de::DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    parser.disable_recursion_limit();
    T::deserialize(&mut parser)
}

/// It bounds its own depth, so the JSON parser's lower limit can be switched off.
impl<'de> Deserialize<'de> for Json<Value> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An object is two levels here, and one in the file that it came from.
        Levels(2 * NESTING_CEILING + 2).deserialize(deserializer).map(Json)
    }
}

/// Reads a value that may nest this many levels more.
#[derive(Clone, Copy)]
struct Levels(u64);

impl<'de> DeserializeSeed<'de> for Levels {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let inner = self.0.checked_sub(1).ok_or_else(|| de::Error::custom("values nest too deeply"))?;
        deserializer.deserialize_any(Self(inner))
    }
}

impl<'de> Visitor<'de> for Levels {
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

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            entries.push((key, map.next_value_seed(self)?));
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
