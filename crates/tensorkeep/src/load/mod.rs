//! Fitting a checkpoint to a model: describing its parameters, inferring rules, planning, and running the plan.

pub(crate) mod infer;
mod layer;
pub(crate) mod module;
pub(crate) mod plan;
mod slot;

pub use layer::LayerKind;
pub(crate) use slot::is_bookkeeping;
pub use slot::{Alias, Orientation, Slot};
