//! Named tensors and the values around them, whatever format they came from.

mod changes;
mod contents;
mod ties;
mod value;

pub use changes::{Change, Changes};
pub use contents::Checkpoint;
pub(crate) use ties::dedupe;
pub use value::Value;
