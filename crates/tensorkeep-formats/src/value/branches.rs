//! Parts of a tree of values, as trees of their own.

use alloc::{string::String, vec::Vec};

use hashbrown::HashMap;

use super::Value;

impl Value {
    /// All that lies under `path`. A state dict's keys hold dots, so that can be several entries and not one branch.
    #[doc(hidden)]
    pub fn under(&self, path: &str) -> Self {
        let mut branch = Self::Null;
        let mut flat = Vec::new();
        for (key, child) in self.children() {
            if key == path {
                branch = child.clone();
            } else if let Some(rest) = below(&key, path) {
                flat.push((String::from(rest), child));
            } else if let Some(rest) = below(path, &key)
                && branch.is_empty()
            {
                branch = child.under(rest);
            }
        }
        for (key, child) in flat {
            branch.push_entry(&key, child.clone());
        }
        branch
    }

    /// The tree without whatever `other` has too, in the same place. It is `None` if nothing is left.
    #[doc(hidden)]
    pub fn without(&self, other: &Self) -> Option<Self> {
        if self.is_same_as(other) {
            return None;
        }
        match (self, other.content()) {
            (Self::Object { class, content }, other) => {
                Some(Self::Object { class: class.clone(), content: content.without(other)?.into() })
            }
            (Self::Map(entries), Self::Map(others)) => {
                let others: HashMap<&String, &Self> = others.iter().map(|(key, value)| (key, value)).collect();
                let mut left = Vec::new();
                for (key, value) in entries {
                    let rest = others.get(key).map_or_else(|| Some(value.clone()), |other| value.without(other));
                    left.extend(rest.map(|rest| (key.clone(), rest)));
                }
                (!left.is_empty()).then_some(Self::Map(left))
            }
            // Once items have come or gone, places mean nothing, and an item is the other's if that has it anywhere.
            (Self::List(items), Self::List(others)) if items.len() != others.len() => {
                let is_new = |item: &&Self| !others.iter().any(|other| other.is_same_as(item));
                let left: Vec<Self> = items.iter().filter(is_new).cloned().collect();
                (!left.is_empty()).then_some(Self::List(left))
            }
            (Self::List(items), Self::List(others)) => {
                let rest = |(item, other): (&Self, &Self)| item.without(other).unwrap_or_default();
                Some(Self::List(items.iter().zip(others).map(rest).collect()))
            }
            _ => Some(self.clone()),
        }
    }
}

/// The rest of `path`, if it goes on from `start`.
fn below<'a>(path: &'a str, start: &str) -> Option<&'a str> {
    path.strip_prefix(start)?.strip_prefix('.')
}
