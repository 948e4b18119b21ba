//! What a load may do.

use alloc::collections::BTreeSet;

use tensorkeep_core::base::{ParamId, Result, RotaryOrder};

use crate::rules::{Matcher, Pattern};

/// What happens when a tensor's element type is not its parameter's.
///
/// Neither turns floats into integers or integers into floats, which takes a cast in the rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DTypePolicy {
    /// The parameter takes the record's type. If its Rust type fixes another, that is a mismatch.
    ///
    /// It is the default, except for a checkpoint from another framework that is loaded into Burn.
    #[default]
    FromRecord,
    /// The tensor is cast to the parameter's type as it is read.
    CastToModule,
}

/// A part of a model.
#[derive(Clone, Debug)]
pub struct ParamGroup(Members);

#[derive(Clone, Debug)]
enum Members {
    Paths(Pattern),
    Ids(BTreeSet<ParamId>),
}

impl ParamGroup {
    /// The parameters whose dotted paths match, as with `"encoder.*"`.
    pub fn matching(pattern: impl Into<Pattern>) -> Self {
        Self(Members::Paths(pattern.into()))
    }

    /// The parameters that have these ids.
    pub fn from_ids(ids: impl IntoIterator<Item = ParamId>) -> Self {
        Self(Members::Ids(ids.into_iter().collect()))
    }

    /// The test of a parameter's path and id.
    pub(crate) fn compile(group: Option<&Self>) -> Result<impl Fn(&str, Option<ParamId>) -> bool> {
        let (paths, ids): (Option<Matcher>, _) = match group.map(|group| &group.0) {
            Some(Members::Paths(pattern)) => (Some(pattern.compile()?), None),
            Some(Members::Ids(ids)) => (None, Some(ids)),
            None => (None, None),
        };
        Ok(move |path: &str, id: Option<ParamId>| {
            paths.as_ref().is_none_or(|paths| paths.matches(path))
                && ids.is_none_or(|ids| id.is_some_and(|id| ids.contains(&id)))
        })
    }
}

/// The load options of a `ModuleRecord`, which documents them.
#[derive(Clone, Debug, Default)]
pub(crate) struct LoadOptions {
    pub(crate) dtype_policy: Option<DTypePolicy>,
    pub(crate) infer_rules: bool,
    pub(crate) allow_partial: bool,
    pub(crate) allow_unused: bool,
    pub(crate) skip_wrong_shapes: bool,
    pub(crate) keep_rotary_rows: bool,
    pub(crate) rotary: Option<RotaryOrder>,
    pub(crate) group: Option<ParamGroup>,
}

/// How a framework's loads differ from plain Rust's. By default they don't.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    pub(super) casts_foreign: bool,
    pub(super) drops_bookkeeping: bool,
    pub(super) rotary: Option<RotaryOrder>,
    pub(super) has_plain_norms: bool,
}

impl Habits {
    /// Casts a checkpoint that doesn't follow Burn's convention to the model's types, unless the record says otherwise.
    #[must_use]
    pub fn casting_foreign(self) -> Self {
        Self { casts_foreign: true, ..self }
    }

    /// Lets PyTorch's bookkeeping, such as `num_batches_tracked`, go unused.
    #[must_use]
    pub fn dropping_bookkeeping(self) -> Self {
        Self { drops_bookkeeping: true, ..self }
    }

    /// Says that a layer of the kind `Norm` multiplies by its weight, and not by one more, unless its slot says otherwise.
    #[must_use]
    pub fn with_plain_norms(self) -> Self {
        Self { has_plain_norms: true, ..self }
    }

    /// Says that the model has a rotary encoding, and in which order that expects the rows of queries and keys.
    #[must_use]
    pub fn rotating(self, order: RotaryOrder) -> Self {
        Self { rotary: Some(order), ..self }
    }
}
