//! Python's pickle format, protocols 0 to 5, read into inert data. Nothing here knows PyTorch or calls anything.

mod arena;
mod builtins;
mod literal;
mod machine;

pub(crate) use arena::{Id, Node, Object, Pickle};
pub(crate) use builtins::Collection;
pub(crate) use machine::load;
