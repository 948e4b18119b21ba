//! Checkpoints that are several files.

mod choose;
#[cfg(feature = "pytorch")]
pub(crate) mod distributed;
mod elsewhere;
#[cfg(feature = "onnx")]
mod external_data;
mod names;
#[cfg(feature = "pytorch")]
mod nest;
#[cfg(feature = "pytorch")]
pub(super) mod ranks;
mod search;
pub(super) mod shard_search;
pub mod sharded;
#[cfg(feature = "gguf")]
pub(super) mod split_gguf;
pub mod steps;
mod usual;

pub(crate) use choose::read;
pub use elsewhere::PIPELINE_INDEX;
pub use names::{Family, UsualName};
pub(super) use search::Search;
pub use search::is_weights;
pub use usual::WEIGHTS_KEY;
#[cfg(feature = "archives")]
pub(super) use {
    choose::find,
    search::{Candidate, Listing, may_be_weights},
};
