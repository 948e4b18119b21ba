//! What the names of a model's layers mean, and which layer of one naming is which of another, for
//! [tensorkeep](https://docs.rs/tensorkeep). It sees only names and shapes. Depend on `tensorkeep`: this crate can change
//! in any release.
#![no_std]

extern crate alloc;

mod layer;
#[doc(hidden)]
pub mod meaning;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod pairing;

pub use layer::LayerKind;
