//! Traces for [tensorkeep](https://docs.rs/tensorkeep): recording a run of a model, and comparing two runs by their
//! values.
//!
//! Depend on `tensorkeep`, which exports this as `tensorkeep::trace`. The rest can change in any release.

extern crate alloc;

mod activation;
mod compare;
mod diagnose;
mod recorder;
mod stored;
pub mod taps;
mod trace;
mod view;

#[doc(hidden)]
pub use crate::compare::{Fingerprint, Score};
pub use crate::{
    compare::{Comparison, Difference, LayerPair},
    diagnose::Cause,
    recorder::Recorder,
    trace::Trace,
};
