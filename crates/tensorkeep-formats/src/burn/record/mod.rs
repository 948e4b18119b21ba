//! The MessagePack and JSON records of Burn up to 0.21.

mod numbers;
mod tokens;
mod tree;
mod walk;

pub(crate) use walk::read;
