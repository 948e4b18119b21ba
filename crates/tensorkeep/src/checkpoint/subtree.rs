//! Which values go with the tensors that the rule `subtree` kept.
//!
//! The tree of values stays whole, so that a program can take the weights from one branch and the configuration from
//! another. A save must not publish those other branches: training arguments often hold tokens.

use alloc::{borrow::Cow, format, string::String, sync::Arc, vec::Vec};

use hashbrown::HashMap;

use crate::checkpoint::{Checkpoint, Value};

pub(crate) struct Subtree {
    path: String,
    /// The values when the rule was applied, to tell those that the caller has set since.
    values_then: Value,
}

impl Checkpoint {
    /// Notes that the tensors are now those that were under `path`.
    pub(crate) fn note_subtree(&mut self, path: &str) {
        let path = path.trim_end_matches('.');
        let path = match &self.origin.subtree {
            Some(outer) => format!("{}.{path}", outer.path),
            None => path.into(),
        };
        self.origin.subtree = Some(Arc::new(Subtree { path, values_then: self.values.clone() }));
    }

    /// The values that go with the tensors. After `subtree` they are those under it, with paths shortened as the
    /// tensors' names were, and any at the top that the caller has set since.
    pub(crate) fn carried_values(&self) -> Cow<'_, Value> {
        let Some(subtree) = &self.origin.subtree else { return Cow::Borrowed(&self.values) };
        let mut carried = under(&self.values, &subtree.path);
        let then: HashMap<_, _> = entries(&subtree.values_then).iter().map(|(key, value)| (key, value)).collect();
        for (key, value) in entries(&self.values) {
            let is_set_since = !then.get(key).is_some_and(|old| old.is_same_as(value));
            if is_set_since && !overlap(key, &subtree.path) {
                carried.push_entry(key, value.clone());
            }
        }
        Cow::Owned(carried)
    }

    /// Whether `subtree` keeps any values from a save.
    pub(crate) fn has_values_outside_subtree(&self) -> bool {
        let Some(subtree) = &self.origin.subtree else { return false };
        has_others(&subtree.values_then, &subtree.path)
    }
}

fn entries(value: &Value) -> &[(String, Value)] {
    match value.content() {
        Value::Map(entries) => entries,
        _ => &[],
    }
}

/// The rest of `path`, if it goes on from `start`.
fn below<'a>(path: &'a str, start: &str) -> Option<&'a str> {
    path.strip_prefix(start)?.strip_prefix('.')
}

fn overlap(first: &str, second: &str) -> bool {
    first == second || below(first, second).is_some() || below(second, first).is_some()
}

/// All that lies under `path`. A state dict's keys hold dots, so that can be several entries and not one branch.
fn under(value: &Value, path: &str) -> Value {
    let mut branch = Value::Null;
    let mut flat = Vec::new();
    for (key, child) in value.children() {
        if key == path {
            branch = child.clone();
        } else if let Some(rest) = below(&key, path) {
            flat.push((String::from(rest), child));
        } else if let Some(rest) = below(path, &key)
            && branch.is_empty()
        {
            branch = under(child, rest);
        }
    }
    for (key, child) in flat {
        branch.push_entry(&key, child.clone());
    }
    branch
}

fn has_others(value: &Value, path: &str) -> bool {
    value.children().any(|(key, child)| match below(path, &key) {
        Some(rest) => has_others(child, rest),
        None => !overlap(&key, path) && *child != Value::Null,
    })
}
