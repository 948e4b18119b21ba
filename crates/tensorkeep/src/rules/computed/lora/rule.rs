//! The rule `lora`, as data.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::merge::{Merged, merge};
use crate::{
    base::{Result, invalid},
    checkpoint::Checkpoint,
    formats::{self, Opening},
    io::location,
    rules::computed::tensors::Tensors,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lora {
    /// Where the adapter is. One that was opened from bytes has no place, and so can't go in a rules file.
    #[serde(serialize_with = "required", deserialize_with = "present")]
    adapter: Option<PathBuf>,
    #[serde(default = "full_strength", skip_serializing_if = "is_full")]
    strength: f64,
    /// A rules file's adapter is opened only when the rule is applied.
    #[serde(skip)]
    opened: Option<Box<Checkpoint>>,
}

fn full_strength() -> f64 {
    1.0
}

fn is_full(strength: &f64) -> bool {
    *strength == full_strength()
}

fn required<S: serde::Serializer>(place: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    place.as_ref().ok_or_else(|| serde::ser::Error::custom("the adapter has no path"))?.serialize(serializer)
}

fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    PathBuf::deserialize(deserializer).map(Some)
}

impl Lora {
    pub(in crate::rules) fn new(adapter: &Checkpoint, strength: f64) -> Self {
        let place = adapter.origin.file.as_deref().map(Path::new);
        // A rules file takes a relative path from its own folder, which need not be the current one.
        let place = place.map(|place| match location::as_url(place) {
            Some(_) => place.into(),
            None => std::path::absolute(place).unwrap_or_else(|_| place.into()),
        });
        Self { adapter: place, strength, opened: Some(adapter.clone().into()) }
    }

    /// Takes a relative path from `folder`.
    pub(in crate::rules) fn find_adapter_from(&mut self, folder: &Path) {
        if let Some(place) = self.adapter.as_mut().filter(|place| location::as_url(place).is_none()) {
            *place = folder.join(&place);
        }
    }

    pub(in crate::rules) fn merge_into(&self, base: &Tensors<'_>) -> Result<Merged> {
        if !self.strength.is_finite() {
            return Err(invalid!("its strength must be a finite number"));
        }
        match (&self.opened, &self.adapter) {
            _ if base.all.is_empty() => Ok(Merged::default()),
            (Some(adapter), _) => merge(base, adapter, self.strength),
            (None, Some(place)) => merge(base, &formats::open(place, &Opening::default())?, self.strength),
            (None, None) => Err(invalid!("it names no adapter")),
        }
    }
}

impl PartialEq for Lora {
    fn eq(&self, other: &Self) -> bool {
        fn tensors(rule: &Lora) -> Option<&[crate::tensor::Tensor]> {
            rule.opened.as_deref().map(Checkpoint::tensors)
        }
        let has_same_adapter =
            self.adapter == other.adapter && (self.adapter.is_some() || tensors(self) == tensors(other));
        has_same_adapter && self.strength == other.strength
    }
}

/// As the call on `Rules` that makes it.
impl fmt::Display for Lora {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let adapter = match &self.adapter {
            Some(place) => format!("&Checkpoint::open({:?})?", location::display_name(place)),
            None => "&adapter".into(),
        };
        if is_full(&self.strength) {
            write!(f, "lora({adapter})")
        } else {
            write!(f, "lora_at({adapter}, {:?})", self.strength)
        }
    }
}
