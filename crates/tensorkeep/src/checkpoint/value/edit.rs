//! Changing one value, by its path.

use alloc::{format, string::ToString, vec::Vec};

use super::Value;
use crate::{
    base::{Result, invalid},
    checkpoint::Checkpoint,
    tensor::Tensor,
};

impl Checkpoint {
    /// Sets the value at a dotted path, or adds it to a dict that is there already. No tensor may lie at or under it.
    ///
    /// ```no_run
    /// use tensorkeep::{Checkpoint, SaveOptions, Value};
    ///
    /// let mut checkpoint = Checkpoint::open("train.pt")?;
    /// checkpoint.set_value("optimizer.param_groups.0.lr", Value::Float(1e-4))?;
    /// checkpoint.unset("callbacks")?;
    /// SaveOptions::new().keep_structure(true).save(&checkpoint, "train.pt")?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    pub fn set_value(&mut self, path: &str, value: Value) -> Result<()> {
        if let Some(tensor) = self.tensors().iter().find(|tensor| lies_under(tensor, path)) {
            let name = tensor.name();
            return Err(self.blame(invalid!("a value at `{path}` would replace the tensor `{name}`; unset it first")));
        }
        if let Some((parent, _)) = path.rsplit_once('.')
            && self.values.get(path).is_none()
            && !self.has_tensors_under(parent)
        {
            self.value(parent)?;
        }
        if !self.values.set(path, value) {
            return Err(self.blame(invalid!("`{path}` is neither in a dict nor an item that a list has")));
        }
        Ok(())
    }

    /// Removes all that lies at or under a dotted path: values and tensors. It is an error if nothing does.
    ///
    /// An item of a list that holds tensors becomes [`Value::Null`], so that the others keep their names.
    pub fn unset(&mut self, path: &str) -> Result<()> {
        if self.has_tensors_under(path) {
            self.origin.structure.removed.push(path.into());
        } else {
            self.value(path)?;
        }
        let keeps_places = path.rsplit_once('.').is_none_or(|(parent, _)| self.has_tensors_under(parent));
        self.values.remove(path, keeps_places && !self.tensors().is_empty());
        self.retain(|tensor| !lies_under(tensor, path));
        Ok(())
    }

    fn has_tensors_under(&self, path: &str) -> bool {
        self.tensors().iter().any(|tensor| lies_under(tensor, path))
    }
}

fn lies_under(tensor: &Tensor, path: &str) -> bool {
    tensor.name().strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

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
    fn set(&mut self, path: &str, value: Self) -> bool {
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

    fn remove(&mut self, path: &str, keeps_places: bool) {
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
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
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
