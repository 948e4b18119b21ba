//! Plain values and small tools that every other folder uses.

mod convention;
mod dtype;
mod error;
mod fold;
mod format;
mod id;
mod limits;
pub(crate) mod memory;
pub(crate) mod parallel;
pub(crate) mod shape;
mod text;

pub use convention::Convention;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{invalid, malformed, unsupported};
pub(crate) use fold::parse_index;
pub use fold::{Folded, fold};
pub use format::Format;
pub use id::ParamId;
pub use limits::Limits;
pub(crate) use limits::{Budget, NESTING_CEILING, budget};
pub(crate) use text::Quoted;
pub use text::{Count, Escaped, nearest, steers_terminal};
