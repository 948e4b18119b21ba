//! Places to write in, where each file appears whole or not at all.

mod access;
mod atomic;
mod contract;
mod disk;
#[cfg(test)]
pub(crate) mod faults;
mod local;
mod lock;
mod staging;

pub(crate) use atomic::AtomicFile;
pub(crate) use contract::{Lock, NewFile, Store};
pub(crate) use local::LocalStore;
pub(crate) use staging::Staging;
