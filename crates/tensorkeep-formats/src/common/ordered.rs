//! A serde map that keeps its order, and its duplicate keys so that they can be reported.

use alloc::{string::String, vec::Vec};
use core::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor},
};
use serde_json::value::RawValue;
use tensorkeep_core::base::{Error, Result};

pub struct Ordered<T>(pub Vec<(String, T)>);

impl<T> Ordered<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for Ordered<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Serialize> Serialize for Ordered<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Ordered<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
            type Value = Ordered<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Ordered<T>, A::Error> {
                core::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Ordered)
            }
        }
        deserializer.deserialize_map(Entries(PhantomData))
    }
}

/// Hands each key of a JSON object to `visit`, with its value still as JSON, and keeps none.
///
/// The outer error is a fault in the JSON, and the inner one is the first that `visit` gave.
pub(crate) fn for_each_entry(
    json: &[u8],
    visit: impl FnMut(String, &str) -> Result<()>,
) -> serde_json::Result<Result<()>> {
    struct Entries<'a, F> {
        visit: F,
        refusal: &'a mut Option<Error>,
    }
    impl<'de, F: FnMut(String, &str) -> Result<()>> Visitor<'de> for Entries<'_, F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                if let Err(error) = (self.visit)(key, value.get()) {
                    *self.refusal = Some(error);
                    return Err(de::Error::custom("refused"));
                }
            }
            Ok(())
        }
    }

    let (mut parser, mut refusal) = (serde_json::Deserializer::from_slice(json), None);
    let parsed = parser.deserialize_map(Entries { visit, refusal: &mut refusal });
    match refusal {
        Some(error) => Ok(Err(error)),
        None => parsed.and_then(|()| parser.end()).map(Ok),
    }
}
