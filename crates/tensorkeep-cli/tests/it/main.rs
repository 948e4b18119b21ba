//! The command, run as a user runs it.

#[cfg(feature = "remote")]
mod aws;
mod bucket;
mod checks;
mod computed;
mod convert;
mod edit;
mod encodings;
mod every_fixture;
mod fit;
#[cfg(feature = "remote")]
mod hub;
#[cfg(feature = "remote")]
mod hub_cache;
mod inspect;
mod model_folders;
#[cfg(feature = "remote")]
mod remote;
#[cfg(feature = "remote")]
mod remote_faults;
#[cfg(feature = "remote")]
mod server;
mod shards;
mod support;
#[cfg(all(target_os = "linux", feature = "remote"))]
mod terminal;
mod warnings;
