//! Changing one value, by its path.

use alloc::{format, string::ToString, vec::Vec};

use super::Value;

/// The member of a map or list that a path leads to.
struct Turn<'p> {
    index: usize,
    /// None if the path ends there.
    rest: Option<&'p str>,
}

impl Value {
    /// Keys may hold dots, so several members can fit. One that has the whole path comes first.
    fn turn<'p>(&self, path: &'p str) -> Option<Turn<'p>> {
        let members: Vec<_> = match self {
            Self::Map(entries) => entries.iter().map(|(key, child)| (key.clone(), child)).collect(),
            Self::List(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            _ => return None,
        };
        let mut partial = None;
        for (index, (key, child)) in members.into_iter().enumerate() {
            match path.strip_prefix(&format!("{key}.")) {
                None if key == path => return Some(Turn { index, rest: None }),
                Some(rest) if child.get(rest).is_some() => return Some(Turn { index, rest: Some(rest) }),
                Some(rest) => partial = partial.or(Some(Turn { index, rest: Some(rest) })),
                None => {}
            }
        }
        partial
    }

    /// Returns whether the path has a place for it.
    #[doc(hidden)]
    pub fn set(&mut self, path: &str, value: Self) -> bool {
        let (member, rest) = match (self.turn(path), self) {
            (_, Self::Object { content, .. }) => return content.set(path, value),
            (Some(turn), Self::Map(entries)) => (&mut entries[turn.index].1, turn.rest),
            (Some(turn), Self::List(items)) => (&mut items[turn.index], turn.rest),
            // A dict that holds only tensors is `Null` here, or missing.
            (None, dict @ (Self::Map(_) | Self::Null)) => {
                dict.push_entry(path, value);
                return true;
            }
            _ => return false,
        };
        match rest {
            Some(rest) => return member.set(rest, value),
            None => *member = value,
        }
        true
    }

    /// With `keeps_places`, an item of a list becomes `Null`, and the others stay where they are.
    #[doc(hidden)]
    pub fn remove(&mut self, path: &str, keeps_places: bool) {
        match (self.turn(path), self) {
            (_, Self::Object { content, .. }) => content.remove(path, keeps_places),
            (Some(Turn { index, rest: Some(rest) }), Self::Map(entries)) => entries[index].1.remove(rest, keeps_places),
            (Some(Turn { index, rest: Some(rest) }), Self::List(items)) => items[index].remove(rest, keeps_places),
            (Some(turn), Self::Map(entries)) => drop(entries.remove(turn.index)),
            (Some(turn), Self::List(items)) if keeps_places => items[turn.index] = Self::Null,
            (Some(turn), Self::List(items)) => drop(items.remove(turn.index)),
            _ => {}
        }
    }

    /// Like `==`, but floats go by their bits, so that NaN is itself and -0 is not 0.
    #[doc(hidden)]
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::List(a), Self::List(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_same_as(b)),
            (Self::Map(a), Self::Map(b)) => {
                a.len() == b.len()
                    && a.iter().zip(b).all(|((key, a), (other_key, b))| key == other_key && a.is_same_as(b))
            }
            (Self::Object { class, content }, Self::Object { class: other_class, content: other_content }) => {
                class == other_class && content.is_same_as(other_content)
            }
            _ => self == other,
        }
    }
}
