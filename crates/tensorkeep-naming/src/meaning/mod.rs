//! What names mean: the layers of a network, and the role and place of each.

mod fused;
mod layers;
mod modulations;
mod norms;
mod projections;
mod roles;
pub mod vocabulary;
mod words;

pub use fused::{add_fusions, joined};
pub use layers::{Entry, Layer, Signature, layers};
pub use roles::{Caveat, Projection, Role, Timing};
pub use words::{Concepts, Lexicon, Words, initials, is_abbreviation};
