//! One saved step, opened.

use serde::Deserialize;
use tensorkeep_core::{
    base::{Error, ErrorKind, Result, invalid, nearest},
    io::Store,
};
use tensorkeep_formats as formats;
use tensorkeep_formats::{
    Opening,
    folder::steps::{Listed, Manifest, Part},
};

use super::parts::Content;
use crate::checkpoint::Checkpoint;

/// A saved step, all of which has been read against its checksums.
pub struct Step {
    manifest: Manifest,
    parts: Vec<(String, Content)>,
    pub(super) passed_over: Vec<Error>,
}

impl Step {
    pub(super) fn open(store: &dyn Store, listed: &Listed) -> Result<Self> {
        let step = Self::unread(store, listed)?;
        for (_, content) in &step.parts {
            if let Content::Tensors(checkpoint) = content {
                checkpoint.read_chunks(|_, _| Result::<()>::Ok(()))?;
            }
        }
        Ok(step)
    }

    /// Checks all but the tensors' values.
    pub(super) fn unread(store: &dyn Store, listed: &Listed) -> Result<Self> {
        let folder = store.reader()?.child(&listed.name)?;
        let manifest = listed.manifest.clone()?;
        let opening = Opening::default();
        let mut parts = Vec::new();
        for (name, part) in manifest.open_parts(&*folder, &opening, &|file| formats::read(file, &opening))? {
            let content = match part {
                Part::Tensors(contents) => Content::Tensors(Checkpoint::opened(*contents)?.into()),
                Part::State(value) => Content::State(value),
            };
            parts.push((name, content));
        }
        Ok(Self { manifest, parts, passed_over: Vec::new() })
    }

    /// The number that it was saved under.
    pub fn number(&self) -> u64 {
        self.manifest.step
    }

    /// The metric that it was saved with.
    pub fn metric(&self) -> Option<f64> {
        self.manifest.metric
    }

    /// Why each step that would have been chosen before this one was not. Tell the user: work was lost.
    pub fn passed_over(&self) -> &[Error] {
        &self.passed_over
    }

    /// A part that was added by [`Parts::tensors`](crate::Parts::tensors).
    pub fn tensors(&self, name: &str) -> Result<&Checkpoint> {
        match self.part(name)? {
            Content::Tensors(checkpoint) => Ok(checkpoint),
            Content::State(_) => Err(invalid!("the part `{name}` is a state, not tensors")),
        }
    }

    /// A part that was added by [`Parts::state`](crate::Parts::state).
    pub fn state<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<T> {
        match self.part(name)? {
            Content::State(value) => value.deserialize(),
            Content::Tensors(_) => Err(invalid!("the part `{name}` is tensors, not a state")),
        }
    }

    fn part(&self, name: &str) -> Result<&Content> {
        let unknown = || ErrorKind::UnknownName {
            name: name.into(),
            nearest: nearest(name, self.parts.iter().map(|part| &*part.0)),
        };
        Ok(&self.parts.iter().find(|part| part.0 == name).ok_or_else(unknown)?.1)
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step")
            .field("number", &self.number())
            .field("passed_over", &self.passed_over)
            .finish_non_exhaustive()
    }
}
