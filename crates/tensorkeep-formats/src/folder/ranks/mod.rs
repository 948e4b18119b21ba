//! One model from the files of the processes, or *ranks*, that trained it together. See docs/training.md.
//!
//! Nothing is read to join them: each tensor is described as tiles that lie in the ranks' files.

pub(crate) mod consolidated;
pub(crate) mod deepspeed;
mod files;
pub(crate) mod megatron;
pub(crate) mod saved_apart;
mod share;
pub(crate) mod step;
mod tiles;
pub(crate) mod unconsolidated;

pub(super) use {files::RankFiles, tiles::Tiling};
