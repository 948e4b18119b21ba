//! Everything in a checkpoint that is not a named tensor.

mod de;
mod edit;
mod survey;
mod tree;

pub use tree::Value;
