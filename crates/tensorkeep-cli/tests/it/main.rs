//! The command, run as a user runs it.

mod convert;
mod encodings;
mod inspect;
mod shards;
mod support;
