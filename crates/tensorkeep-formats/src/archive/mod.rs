//! A zip or TAR archive around checkpoints, such as a `.keras`, a `.nemo` or a packed model folder.
//!
//! It is read as the folder that it would unpack to, except that it may hold several checkpoints.

mod guarded;
mod members;
mod read;

pub(crate) use read::{is_around_checkpoints, read_tar, read_zip};
