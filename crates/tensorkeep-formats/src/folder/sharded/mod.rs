//! Shards, and the JSON index that says which of them holds each tensor. See docs/converting.md.

#[cfg(feature = "save")]
mod divide;
mod index;
mod join;
mod seal;
pub mod unindexed;
mod unlisted;

#[cfg(feature = "save")]
pub use divide::Shards;
pub use index::Index;
pub use join::{has_checksums, read};
pub use seal::{Seal, SealedShard};
