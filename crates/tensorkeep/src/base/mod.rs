//! Plain values and small tools that every other folder uses.

mod axes;
#[cfg(feature = "std")]
pub(crate) mod cancel;
mod convention;
mod dtype;
mod error;
mod fold;
mod id;
mod limits;
pub(crate) mod memory;
pub(crate) mod parallel;
#[cfg(feature = "std")]
mod pool;
mod progress;
mod remedy;
mod rotary;
pub(crate) mod shape;
mod text;

pub(crate) use axes::Axes;
pub use convention::Convention;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{invalid, malformed, unsupported};
pub(crate) use fold::parse_index;
pub use fold::{Folded, fold};
pub use id::ParamId;
pub use limits::Limits;
pub(crate) use limits::{Budget, NESTING_CEILING, allocation, budget};
pub use progress::Progress;
pub use remedy::Remedy;
pub(crate) use rotary::RotaryRows;
pub use rotary::{Rotary, RotaryOrder};
#[cfg(any(feature = "toml", feature = "remote-base"))]
pub(crate) use text::read_text;
pub(crate) use text::{Count, Quoted, nearest};
pub use text::{Escaped, steers_terminal, to_utf8};

/// A map that keeps the order in which its keys first came, with a hasher that needs no `std`.
pub(crate) type IndexMap<K, V> = indexmap::IndexMap<K, V, hashbrown::DefaultHashBuilder>;
