//! All that was done to a checkpoint, in one record that grows with each change.

use alloc::{string::String, sync::Arc, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::base::Convention;

use super::{Change, Changes, Checkpoint};
use crate::rules::Rules;

/// Since it is cumulative, applying two lists of rules in turn gives just what applying them as one does.
#[derive(Clone, Default)]
pub(crate) struct History {
    /// The checkpoint before the first rule. It has none until `apply` is called.
    pub(crate) original: Option<Arc<Checkpoint>>,
    pub(crate) rules: Rules,
    /// From `original` to now.
    pub(crate) changes: Arc<Changes>,
    /// The paths of the containers that `unset` removed with the tensors in them, from what is now the root.
    pub(crate) removed: Vec<String>,
    /// What rules did before the last restart. Inference reads it, to know what it knew before an answer.
    pub(crate) lineage: Option<Lineage>,
}

/// The checkpoint before any rule, whatever restarts came between, and how each tensor came from it.
#[derive(Clone)]
pub(crate) struct Lineage {
    pub(crate) opened: Arc<Checkpoint>,
    pub(crate) changes: Arc<Changes>,
}

impl History {
    /// Notes a tensor that the program added.
    pub(super) fn note_inserted(&mut self, name: &str) {
        if self.original.is_some() {
            let (name, sources) = (name.into(), Vec::new());
            let change = Change { name, sources, cast: false, reshaped: false, computed: false, computed_as: None };
            Arc::make_mut(&mut self.changes).tensors.push(change);
        }
    }

    /// Notes that only the tensors with these names are left.
    pub(super) fn note_retained(&mut self, is_left: impl Fn(&str) -> bool) {
        if let Some(original) = &self.original {
            let changes = Arc::make_mut(&mut self.changes);
            changes.tensors.retain(|change| is_left(&change.name));
            changes.dropped = original.dropped_by(&changes.tensors);
        }
    }

    /// Notes that the program has stated the convention, which later rules start from.
    pub(super) fn note_convention(&mut self, convention: Convention) {
        if let Some(original) = &mut self.original {
            Arc::make_mut(original).contents.convention = Some(convention);
        }
    }

    /// Notes that the container at `path` is now the root.
    pub(crate) fn note_subtree(&mut self, path: &str) {
        let inside = self.removed.iter().filter_map(|removed| removed.strip_prefix(path)?.strip_prefix('.'));
        self.removed = inside.map(String::from).collect();
    }
}

impl Checkpoint {
    /// What all the rules that were applied to it did. It is empty if none were.
    pub fn changes(&self) -> &Changes {
        &self.history.changes
    }

    /// The checkpoint that the rules started from.
    pub(crate) fn original(&self) -> &Self {
        self.history.original.as_deref().unwrap_or(self)
    }

    /// The same checkpoint as a new starting point, for work that goes by the names that it has now.
    pub(crate) fn restarted(&self) -> Self {
        let mut contents = self.contents.clone();
        // Only the history tells where its tensors lie in the file's structure.
        if !self.history.rules.is_empty() || !self.history.removed.is_empty() {
            contents.origin.pickle = None;
        }
        let mut restarted = self.with_contents(contents);
        restarted.history.lineage = self.lineage();
        restarted
    }

    /// It is `None` if no rule was ever applied.
    pub(crate) fn lineage(&self) -> Option<Lineage> {
        let Some(original) = &self.history.original else { return self.history.lineage.clone() };
        let Some(Lineage { opened, changes }) = original.history.lineage.clone() else {
            return Some(Lineage { opened: original.clone(), changes: self.history.changes.clone() });
        };
        let earlier: HashMap<&str, &Change> =
            changes.tensors.iter().map(|change| (change.name.as_str(), change)).collect();
        let follow = |change: &Change| {
            let steps = || change.sources.iter().filter_map(|source| earlier.get(source.as_str()));
            Change {
                sources: steps().flat_map(|step| step.sources.clone()).collect(),
                cast: change.cast || steps().any(|step| step.cast),
                reshaped: change.reshaped || steps().any(|step| step.reshaped),
                computed: change.computed || steps().any(|step| step.computed),
                ..change.clone()
            }
        };
        let tensors: Vec<Change> = self.changes().tensors.iter().map(follow).collect();
        let changes = Changes { dropped: opened.dropped_by(&tensors), tensors, ..Changes::default() };
        Some(Lineage { opened, changes: changes.into() })
    }

    /// The names of its tensors that none of `changes` was made from.
    pub(crate) fn dropped_by(&self, changes: &[Change]) -> Vec<String> {
        let mut is_used = alloc::vec![false; self.tensors().len()];
        for place in changes.iter().flat_map(|change| &change.sources).filter_map(|name| self.position(name)) {
            is_used[place] = true;
        }
        let unused = self.tensors().iter().zip(is_used).filter(|(_, is_used)| !is_used);
        unused.map(|(tensor, _)| tensor.name().into()).collect()
    }
}
