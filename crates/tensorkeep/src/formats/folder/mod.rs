//! Checkpoints that are several files.

mod choose;
#[cfg(feature = "pytorch")]
pub(crate) mod distributed;
pub(crate) mod sharded;
pub(crate) mod steps;

pub(crate) use choose::{DISTRIBUTED, read};
