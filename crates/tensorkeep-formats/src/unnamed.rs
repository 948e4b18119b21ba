//! Giving names to the tensors that lie among the values.

use alloc::string::{String, ToString};
use core::mem;

use tensorkeep_core::base::Result;

use super::Opening;
use crate::{Contents, Value};

/// Names each by its path. As for any named tensor, a map forgets it and a list keeps its place.
pub fn name_all_tensors(checkpoint: &mut Contents, opening: &Opening) -> Result<()> {
    let mut values = mem::take(&mut checkpoint.values);
    Namer { checkpoint, opening, path: String::new() }.take_below(&mut values)?;
    checkpoint.values = values;
    Ok(())
}

struct Namer<'a> {
    checkpoint: &'a mut Contents,
    opening: &'a Opening,
    /// It ends with a dot, if it has anything.
    path: String,
}

impl Namer<'_> {
    fn take_below(&mut self, value: &mut Value) -> Result<()> {
        match value {
            Value::Object { content, .. } => self.take_below(content)?,
            Value::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    if self.take(&index.to_string(), item)? {
                        *item = Value::Null;
                    }
                }
            }
            Value::Map(entries) => {
                for (key, mut child) in mem::take(entries) {
                    if !self.take(&key, &mut child)? {
                        entries.push((key, child));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns whether `child` is itself a tensor.
    fn take(&mut self, key: &str, child: &mut Value) -> Result<bool> {
        let parent_len = self.path.len();
        self.path.push_str(key);
        if let Value::Tensor(tensor) = child {
            self.opening.add(self.checkpoint, tensor.clone().named(self.path.as_str()))?;
        }
        self.path.push('.');
        self.take_below(child)?;
        self.path.truncate(parent_len);
        Ok(matches!(child, Value::Tensor(_)))
    }
}
