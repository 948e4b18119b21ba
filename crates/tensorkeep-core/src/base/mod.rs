//! Plain values and small tools that every other folder uses.

mod allow;
mod axes;
mod convention;
mod dtype;
mod error;
mod fold;
mod id;
mod limits;
pub mod memory;
pub mod parallel;
#[cfg(feature = "std")]
mod pool;
mod remedy;
mod rotary;
pub mod shape;
mod text;
mod warning;
mod watch;

pub use allow::{Allow, Policy};
pub use axes::Axes;
pub use convention::Convention;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use error::{invalid, malformed, unsupported};
pub use fold::parse_index;
pub use fold::{Folded, fold};
pub use id::ParamId;
pub use limits::Limits;
pub use limits::{Budget, NESTING_CEILING, allocation, budget};
pub use remedy::Remedy;
pub use rotary::RotaryRows;
pub use rotary::{Rotary, RotaryOrder};
pub use text::{Count, Escaped, Quoted, decode_text, nearest, steers_terminal};
pub use warning::Warning;
pub use watch::{Progress, Watch};

/// A map that keeps the order in which its keys first came, with a hasher that needs no `std`.
pub type IndexMap<K, V> = indexmap::IndexMap<K, V, hashbrown::DefaultHashBuilder>;
