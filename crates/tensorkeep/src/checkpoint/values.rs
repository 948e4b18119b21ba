//! The values that are not tensors, and which of them came from a file.

use alloc::{sync::Arc, vec::Vec};

use tensorkeep_core::{
    base::{Convention, Result, invalid},
    tensor::Tensor,
};
use tensorkeep_formats::{Contents, Format, Value};

use super::Checkpoint;

/// Which values were read from a file. Training arguments can hold a token, so a save doesn't pass those on unasked.
#[derive(Clone, Default)]
pub(crate) enum FileValues {
    #[default]
    None,
    /// The tree is as it was read.
    All,
    /// The tree as it was read, to tell what the program has set since.
    These(Arc<Value>),
}

impl FileValues {
    /// A Burn record's scalars are a part of its model or optimizer, and count as the program's own.
    pub(super) fn of(contents: &Contents) -> Self {
        let is_burns = contents.format() == Some(Format::Burnpack) || contents.convention == Some(Convention::Burn);
        match &contents.values {
            _ if contents.format() == Some(Format::BurnRecord) => Self::None,
            Value::Map(entries) if is_burns => {
                let is_scalar = |value: &Value| matches!(value, Value::Bool(_) | Value::Int(_) | Value::Float(_));
                let others: Vec<_> = entries.iter().filter(|(_, value)| !is_scalar(value)).cloned().collect();
                Self::These(Value::Map(others).into())
            }
            _ => Self::All,
        }
    }
}

impl Checkpoint {
    /// The tree of values that are not tensors. After the rule `subtree`, it is the branch at that path.
    pub fn values(&self) -> &Value {
        &self.contents.values
    }

    /// The tree of values, to change. A save carries what you set in it.
    pub fn values_mut(&mut self) -> &mut Value {
        if matches!(self.file_values, FileValues::All) {
            self.file_values = FileValues::These(self.contents.values.clone().into());
        }
        &mut self.contents.values
    }

    /// The branch of [`values`](Self::values) at a dotted path. The error for an unknown one suggests the nearest.
    pub fn value(&self, path: &str) -> Result<&Value> {
        self.values().require(path).map_err(|error| self.blame(error))
    }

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
            && self.values().get(path).is_none()
            && !self.has_tensors_under(parent)
        {
            self.value(parent)?;
        }
        let is_unchanged = self.values().get(path).is_some_and(|old| old.is_same_as(&value));
        if !self.values_mut().set(path, value) {
            return Err(self.blame(invalid!("`{path}` is neither a dict key nor an existing list index")));
        }
        // It is the program's own now, though the file had the same.
        if is_unchanged && let FileValues::These(read) = &mut self.file_values {
            Arc::make_mut(read).remove(path, true);
        }
        Ok(())
    }

    /// Removes all that lies at or under a dotted path: values and tensors. It is an error if nothing does.
    ///
    /// An item of a list that holds tensors becomes [`Value::Null`], so that the others keep their names.
    pub fn unset(&mut self, path: &str) -> Result<()> {
        if self.has_tensors_under(path) {
            self.history.removed.push(path.into());
        } else {
            self.value(path)?;
        }
        let is_among_tensors = path.rsplit_once('.').is_none_or(|(parent, _)| self.has_tensors_under(parent));
        let keeps_places = is_among_tensors && !self.tensors().is_empty();
        self.values_mut().remove(path, keeps_places);
        self.retain(|tensor| !lies_under(tensor, path));
        Ok(())
    }

    /// The values that the program set itself.
    pub(crate) fn own_values(&self) -> Value {
        match &self.file_values {
            FileValues::None => self.values().clone(),
            FileValues::All => Value::Null,
            FileValues::These(read) => self.values().without(read).unwrap_or_default(),
        }
    }

    /// The values as the file had them, if the program may have changed them since.
    #[cfg(feature = "pytorch")]
    pub(crate) fn values_before_edits(&self) -> Option<&Value> {
        match &self.file_values {
            FileValues::These(read) => Some(read),
            FileValues::None | FileValues::All => None,
        }
    }

    /// Makes the branch at `path` the whole tree.
    pub(crate) fn enter_subtree(&mut self, path: &str) {
        self.contents.values = self.contents.values.under(path);
        if let FileValues::These(read) = &mut self.file_values {
            *read = read.under(path).into();
        }
        self.history.note_subtree(path);
    }

    fn has_tensors_under(&self, path: &str) -> bool {
        self.tensors().iter().any(|tensor| lies_under(tensor, path))
    }
}

fn lies_under(tensor: &Tensor, path: &str) -> bool {
    tensor.name().strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
