//! Checkpoints that are several files.

mod choose;
#[cfg(feature = "pytorch")]
pub(crate) mod distributed;
#[cfg(feature = "pytorch")]
mod nest;
pub(crate) mod sharded;
mod split_gguf;
pub(crate) mod steps;

pub(crate) use choose::{DISTRIBUTED, read};
