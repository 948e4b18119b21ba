//! Shards, and the JSON index that says which of them holds each tensor. See docs/saving.md.

mod divide;
mod index;
mod join;
mod seal;
pub(crate) mod unindexed;
mod unlisted;

pub(crate) use divide::Shards;
pub(crate) use index::Index;
pub(crate) use join::{has_checksums, read};
pub(crate) use seal::{Seal, SealedShard};
