//! What names mean: the layers of a network, and the role and place of each.

mod fused;
mod layers;
mod modulations;
mod norms;
mod projections;
mod roles;
pub(super) mod vocabulary;
mod words;

pub(super) use fused::{add_fusions, joined};
pub(super) use layers::{Entry, Layer, Signature, layers};
pub(super) use roles::{Caveat, Projection, Role, Timing};
pub(super) use words::{Concepts, Lexicon, Words, initials, is_abbreviation};
