//! Fitting a checkpoint to a model: describing its parameters, inferring rules, planning, and running the plan.

#[cfg(feature = "std")]
mod by_values;
#[cfg(feature = "std")]
pub(crate) mod checked;
mod declared;
#[cfg(feature = "std")]
mod encoded;
mod fit;
pub(crate) mod infer;
mod inverse;
mod meaning;
pub(crate) mod module;
pub(crate) mod plan;
mod script;
mod slot;
mod wording;

pub(crate) use slot::is_bookkeeping;
pub use slot::{Alias, Slot};
pub use tensorkeep_core::tensor::{NormScale, Orientation};
pub use tensorkeep_naming::LayerKind;
use tensorkeep_naming::names;

pub use self::wording::Wording;
