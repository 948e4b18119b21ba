//! Python's pickle format, protocols 0 to 5, read into inert data. Nothing here knows tensors or calls anything.

mod arena;
mod builtins;
#[cfg(feature = "save")]
mod emit;
mod joblib;
mod literal;
mod machine;
#[cfg(feature = "save")]
mod tree;

pub(crate) use arena::{Id, Node, Object, Pickle};
pub(crate) use builtins::Collection;
pub(crate) use machine::load;
#[cfg(feature = "save")]
pub(crate) use tree::{Member, Ref, Slot, Tree};
