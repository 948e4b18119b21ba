//! Places to write in, where each file appears whole or not at all.

mod access;
mod atomic;
mod contract;
mod disk;
mod exchange;
#[cfg(feature = "faults")]
pub mod faults;
#[cfg(unix)]
mod forks;
mod local;
mod lock;
mod staging;

pub use atomic::AtomicFile;
pub use contract::{Lock, NewFile, Store};
pub use exchange::Exchange;
pub use local::LocalStore;
pub use staging::Staging;
