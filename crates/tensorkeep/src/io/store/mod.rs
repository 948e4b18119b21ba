//! Places to write in, where each file appears whole or not at all.

mod atomic;
mod contract;
mod disk;
#[cfg(test)]
pub(crate) mod faults;
mod staging;

pub(crate) use atomic::AtomicFile;
#[cfg(feature = "remote")]
pub(crate) use contract::{LOCK_NAME, NewFile};
pub(crate) use contract::{LocalStore, Store};
pub(crate) use staging::Staging;
