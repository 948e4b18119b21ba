//! The command, run as a user runs it.

mod checks;
mod convert;
mod encodings;
mod fit;
mod inspect;
mod shards;
mod support;
