//! Working out the rules that make a checkpoint fit a model, from names, order, shapes and layer kinds alone.
//!
//! `frame` finds what is common to all names: a prefix, and gaps in indexes. `pairing` pairs what is left, layer by
//! layer, and `splits` cuts fused tensors for it. `renames` and `globs` then find the fewest rules that give exactly
//! those pairs.

mod frame;
mod globs;
mod names;
mod pairing;
mod proposal;
mod propose;
mod renames;
mod splits;
mod wanted;

pub(crate) use globs::cover;
pub use proposal::{Doubt, Proposal};
pub(crate) use propose::{propose, settle_orientations};
pub(crate) use renames::rename;
