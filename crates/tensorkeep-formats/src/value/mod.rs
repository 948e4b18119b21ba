//! Everything in a checkpoint that is not a named tensor.

mod branches;
mod de;
mod paths;
mod survey;
mod tree;

pub use tree::Value;
