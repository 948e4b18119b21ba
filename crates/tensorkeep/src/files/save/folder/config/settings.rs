//! A configuration's keys, by their dotted paths, while it is being matched to its weights.

use serde_json::Value as Json;

use super::{Verdict, mismatch};
use crate::model::{Config, Edit};

pub(super) struct Settings<'a> {
    /// With the caller's edits.
    pub(super) config: &'a Config,
    pub(super) stated: &'a [Edit],
    pub(super) followed: Vec<Edit>,
}

impl<'a> Settings<'a> {
    pub(super) fn new(config: &'a Config, stated: &'a [Edit]) -> Self {
        Self { config, stated, followed: Vec::new() }
    }

    pub(super) fn changes_class(&self) -> bool {
        ["model_type", "architectures", "_class_name"].into_iter().any(|key| self.is_stated(key))
    }

    pub(super) fn is_stated(&self, key: &str) -> bool {
        self.stated.iter().any(|edit| edit.key == key)
    }

    pub(super) fn get(&self, key: &str) -> &'a Json {
        key.split('.').fold(&self.config.json, |json, part| &json[part])
    }

    pub(super) fn number(&self, key: &str) -> Option<usize> {
        as_number(self.get(key))
    }

    /// As the file has it, whatever the caller has set.
    pub(super) fn number_before(&self, key: &str) -> Option<usize> {
        as_number(self.stated.iter().find(|edit| edit.key == key).map_or(self.get(key), |edit| &edit.old))
    }

    /// The path of a key that concerns text, which a model that also sees or hears keeps in `text_config`.
    pub(super) fn of_text(&self, key: &str) -> String {
        if self.get("text_config").is_object() { format!("text_config.{key}") } else { key.into() }
    }

    /// Every key whose value is no object, at any depth.
    pub(super) fn keys(&self) -> Vec<String> {
        fn collect(json: &Json, prefix: &str, keys: &mut Vec<String>) {
            for (key, value) in json.as_object().into_iter().flatten().filter(|(key, _)| !key.contains("label2id")) {
                match value {
                    Json::Object(_) => collect(value, &format!("{prefix}{key}."), keys),
                    _ => keys.push(format!("{prefix}{key}")),
                }
            }
        }
        let mut keys = Vec::new();
        collect(&self.config.json, "", &mut keys);
        keys
    }

    /// The keys that have this value, as the end of a sentence.
    pub(super) fn holders_of(&self, number: usize) -> String {
        let holds = |key: &String| !key.ends_with("_id") && self.number(key) == Some(number);
        let keys: Vec<_> = self.keys().into_iter().filter(holds).map(|key| format!("`{key}`")).collect();
        if keys.is_empty() { "the configuration".into() } else { keys.join(" or ") }
    }

    /// Gives `key` the value that the weights need. It fails if the caller, or another tensor, needs otherwise.
    pub(super) fn follow(&mut self, key: &str, needed: impl Into<Json>) -> Verdict {
        let (needed, old) = (needed.into(), self.get(key));
        let new = Some(needed.to_string());
        match self.followed.iter().find(|edit| edit.key == key) {
            Some(edit) if edit.new != new => mismatch(format!("they need two different values of `{key}`")),
            Some(_) => Ok(()),
            None if *old == needed => Ok(()),
            None if self.is_stated(key) => mismatch(format!("`{key}` is set to {old}, but they need {needed}")),
            None => {
                self.followed.push(Edit { key: key.into(), old: old.clone(), new });
                Ok(())
            }
        }
    }

    /// Each number that the caller changed, before and after. A list of numbers gives one for each item.
    pub(super) fn stated_numbers(&self) -> Vec<(usize, usize)> {
        let items = |json: &Json| json.as_array().cloned().unwrap_or_else(|| vec![json.clone()]);
        let pairs = self.stated.iter().flat_map(|edit| items(&edit.old).into_iter().zip(items(self.get(&edit.key))));
        pairs.filter_map(|(old, new)| as_number(&old).zip(as_number(&new))).filter(|(old, new)| old != new).collect()
    }
}

pub(super) fn as_number(json: &Json) -> Option<usize> {
    json.as_u64()?.try_into().ok()
}
