//! The rule `lora`, as data.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Result, Warning, invalid},
    io::location,
};

use super::{
    files,
    merge::{Merged, merge},
};
use crate::{
    checkpoint::Checkpoint,
    model::Component,
    rules::{Rule, Rules, computed::tensors::Tensors},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lora {
    /// Where the adapter is. One that was opened from bytes has no place, and so can't go in a rules file.
    #[serde(serialize_with = "required", deserialize_with = "present")]
    adapter: Option<PathBuf>,
    #[serde(default = "full_strength", skip_serializing_if = "is_full")]
    strength: f64,
    /// From the base to the model that the adapter was trained on. Without any, the names are paired by inference.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    through: Vec<Rule>,
    /// A rules file's adapter is opened when the file is read. If that fails, so does applying the rule.
    #[serde(skip)]
    opened: Option<Result<Arc<Checkpoint>>>,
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
    pub(in crate::rules) fn new(adapter: &Checkpoint, strength: f64, through: Rules) -> Self {
        let place = adapter.contents.origin.file.as_deref().map(Path::new);
        // A rules file takes a relative path from its own folder, which need not be the current one.
        let place = place.map(|place| match location::as_url(place) {
            Some(_) => place.into(),
            None => std::path::absolute(place).unwrap_or_else(|_| place.into()),
        });
        Self { adapter: place, strength, through: through.0, opened: Some(Ok(adapter.clone().into())) }
    }

    /// Opens the adapter that a rules file names. A relative path is taken from `folder`.
    pub(in crate::rules) fn open_adapter(&mut self, folder: &Path) {
        let Some(place) = &mut self.adapter else { return };
        if location::as_url(place).is_none() {
            *place = folder.join(&place);
        }
        self.opened = Some(Checkpoint::open(place).map(Arc::new));
    }

    pub(crate) fn opened(&self) -> Option<&Checkpoint> {
        self.opened.as_ref()?.as_deref().ok()
    }

    /// The adapter's, which hold for whatever it is merged into.
    pub(in crate::rules) fn warnings(&self) -> &[Warning] {
        self.opened().map_or(&[], Checkpoint::warnings)
    }

    pub(in crate::rules) fn merge_into(&self, base: &Tensors<'_>) -> Result<Merged> {
        if !self.strength.is_finite() {
            return Err(invalid!("its strength must be a finite number"));
        }
        match &self.opened {
            _ if base.all.is_empty() => Ok(Merged::default()),
            Some(Ok(adapter)) => {
                let mut changes = files::read(adapter)?;
                if let Some(Component { name, all }) = &base.checkpoint.model.component {
                    changes.keep_component(name, all).map_err(|error| adapter.blame(error))?;
                }
                merge(base, &changes, self.strength, &Rules(self.through.clone()))
            }
            Some(Err(error)) => Err(error.clone()),
            None => Err(invalid!("its adapter was not opened")),
        }
    }
}

impl PartialEq for Lora {
    fn eq(&self, other: &Self) -> bool {
        fn tensors(rule: &Lora) -> Option<&[tensorkeep_core::tensor::Tensor]> {
            rule.opened().map(Checkpoint::tensors)
        }
        let has_same_adapter =
            self.adapter == other.adapter && (self.adapter.is_some() || tensors(self) == tensors(other));
        has_same_adapter && self.strength == other.strength && self.through == other.through
    }
}

/// As the call on `Rules` that makes it.
impl fmt::Display for Lora {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let adapter = match &self.adapter {
            Some(place) => format!("&Checkpoint::open({:?})?", location::display_name(place)),
            None => "&adapter".into(),
        };
        if !self.through.is_empty() {
            let calls = Rules(self.through.clone()).calls().concat();
            write!(f, "lora_through({adapter}, {:?}, Rules::new(){calls})", self.strength)
        } else if is_full(&self.strength) {
            write!(f, "lora({adapter})")
        } else {
            write!(f, "lora_at({adapter}, {:?})", self.strength)
        }
    }
}
