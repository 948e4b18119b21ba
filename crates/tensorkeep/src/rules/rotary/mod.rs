//! The order of the rows that make queries and keys for a rotary position encoding.
//!
//! `architectures` marks those tensors from what their file says, while they still have its names. `tracking` keeps
//! the marks true through other rules, so that a load can tell whether the rule in `reorder` is still needed.

mod architectures;
mod reorder;
pub(super) mod tracking;

pub(super) use reorder::{RotaryRule, reorder};
