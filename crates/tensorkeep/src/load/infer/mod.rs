//! Working out the rules that make a checkpoint fit a model, from names, shapes and layer kinds alone.
//!
//! `propose` runs the steps. `frame` takes off what is common to all names. `meaning` reads each side as layers with
//! roles, and `pairing` decides which is which, starting from what `earlier` recalls. `links` goes from layers to
//! tensors, `turning` finds the matrices to transpose, `ties` the parameters that share a tensor, and `leftovers` what
//! may be dropped. `writing` makes rules of all that. `choices` makes questions of the layers that `pairing` left open,
//! and `strays` of single tensors.

mod assignments;
mod choices;
mod earlier;
mod frame;
mod leftovers;
mod likely;
mod links;
mod listed;
mod proposal;
mod propose;
mod sides;
mod strays;
mod ties;
mod turning;
mod wanted;
mod writing;

#[cfg(feature = "std")]
pub(super) use meaning::vocabulary::HEAD_SIZES;
pub use proposal::{Answer, Doubt, Proposal};
pub(super) use propose::{only_doubts, propose_for_weights};
pub(crate) use sides::Target;
use tensorkeep_naming::{meaning, pairing};
pub(super) use turning::Unsettled;
