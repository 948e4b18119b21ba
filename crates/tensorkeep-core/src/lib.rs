//! The lowest layer of [tensorkeep](https://docs.rs/tensorkeep): errors, limits, sources and stores, tensors, and the
//! reader that turns them into values.
//!
//! Depend on `tensorkeep`, which exports all that is meant for users. The rest can change in any release.
#![cfg_attr(not(feature = "std"), no_std)]
#![allow(clippy::len_without_is_empty, reason = "only the layers above call these, and none asks")]

extern crate alloc;

#[cfg(target_endian = "big")]
compile_error!("tensorkeep hands out little-endian values as they are, so it needs a little-endian processor");

#[doc(hidden)]
pub mod base;
#[doc(hidden)]
pub mod io;
#[doc(hidden)]
pub mod tensor;
