//! Models in plain Rust: walking their parameters, and saving and loading them.

#[cfg(feature = "ndarray")]
mod arrays;
mod containers;
mod param;
mod record;
mod traits;
mod transfer;
mod walk;

pub use param::{Param, Parameter};
pub use record::{ModuleRecord, Recorder};
pub use traits::Module;
pub use walk::{ModuleMapper, ModuleVisitor, Place, Walk};
