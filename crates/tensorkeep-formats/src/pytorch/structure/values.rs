//! Carrying the changes to a checkpoint's values over to its faithful tree. What is equal is left as it came.

use hashbrown::HashMap;
use tensorkeep_core::base::{Result, unsupported};

use super::outline::{BranchId, Outline, Place};
use crate::Value;

impl Outline<'_> {
    pub(super) fn update_values(&mut self, old: &Value, new: &Value) -> Result<()> {
        if old.is_same_as(new) || self.update_members(self.root, old, new)? {
            return Ok(());
        }
        if new.is_empty() && self.update_members(self.root, old, &Value::Map(Vec::new()))? {
            return Ok(());
        }
        Err(unsupported!("the values can't be replaced as a whole, or added to something that is not a dict"))
    }

    /// Removes a container of tensors, unless a value has taken its key since.
    pub(super) fn remove_container(&mut self, path: &str, values: &Value) -> Result<()> {
        match self.find(path)? {
            Some(place) if !self.has_key(place) => {
                let none = self.new_value(&Value::Null)?;
                self.replace(place, none)
            }
            Some(place) if values.get(path).is_none() => self.remove(place),
            _ => Ok(()),
        }
    }

    fn update(&mut self, place: Place, old: &Value, new: &Value) -> Result<()> {
        if old.is_same_as(new) {
            return Ok(());
        }
        if let Some(branch) = self.open(place)?
            && self.update_members(branch, old, new)?
        {
            return Ok(());
        }
        let value = self.new_value(new)?;
        self.replace(place, value)
    }

    /// Changes a container in place, so that it keeps its class. Returns false if `new` is not of its kind.
    fn update_members(&mut self, branch: BranchId, old: &Value, new: &Value) -> Result<bool> {
        match (old, new) {
            (Value::Object { class, content: old }, Value::Object { class: new_class, content: new }) => {
                return Ok(class == new_class && self.update_members(branch, old, new)?);
            }
            (Value::Map(old), Value::Map(new)) => self.update_entries(branch, old, new)?,
            // A dict of nothing but tensors has no value of its own.
            (Value::Null, Value::Map(new)) if self.branches[branch].is_keyed => {
                self.update_entries(branch, &[], new)?
            }
            (Value::List(old), Value::List(new)) => return self.update_items(branch, old, new),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn update_entries(&mut self, branch: BranchId, old: &[(String, Value)], new: &[(String, Value)]) -> Result<()> {
        let (old_values, new_values) = (by_key(old), by_key(new));
        for (key, _) in old.iter().filter(|(key, _)| !new_values.contains_key(&**key)) {
            if let Some(place) = self.child(branch, key) {
                self.remove(place)?;
            }
        }
        for (key, _) in new {
            let value = new_values[&**key];
            match (self.child(branch, key), old_values.get(&**key)) {
                (Some(place), Some(old)) => self.update(place, old, value)?,
                _ => self.put(&(self.prefix(branch) + key), value)?,
            }
        }
        Ok(())
    }

    /// Adds a value whose path may lead through dicts that held only tensors.
    fn put(&mut self, path: &str, value: &Value) -> Result<()> {
        if let Some(place) = self.find(path)? {
            return self.update(place, &Value::Null, value);
        }
        let (branch, key) = self.innermost(path)?.ok_or_else(|| unsupported!("`{path}` has no parent dict"))?;
        let value = self.new_value(value)?;
        self.add_last(branch, key, value)
    }

    fn update_items(&mut self, branch: BranchId, old: &[Value], new: &[Value]) -> Result<bool> {
        let place = |entry| Place { branch, entry };
        if old.len() == new.len() {
            for (entry, (old, new)) in old.iter().zip(new).enumerate() {
                self.update(place(entry), old, new)?;
            }
            return Ok(true);
        }
        // Only a plain list, tuple or set can grow or shrink. An empty set may have nowhere to put an item.
        let id = self.branches[branch].id;
        let is_empty_call = old.is_empty() && !self.tree.ingredients(id.into()).is_empty();
        if !self.pickle.is_standard_container(id) || is_empty_call {
            return Ok(false);
        }
        let is_same = |(old, new): &(&Value, &Value)| old.is_same_as(new);
        let start = old.iter().zip(new).take_while(is_same).count();
        let kept_at_end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(is_same).count();
        for entry in start..old.len() - kept_at_end {
            self.remove(place(entry))?;
        }
        self.add_items(branch, start, &new[start..new.len() - kept_at_end])?;
        Ok(true)
    }
}

fn by_key(entries: &[(String, Value)]) -> HashMap<&str, &Value> {
    entries.iter().map(|(key, value)| (key.as_str(), value)).collect()
}
