//! Deciding which of the checkpoint's layers is which of the model's.
//!
//! Layers that differ only in their numbers form a family, and families pair as wholes. `namesakes` pairs those that
//! have one name, `contest` the others by the evidence, and `sequences` what only its order identifies. `order` then
//! checks that they count their blocks alike, and `companions` gives the convolutions their norms.

mod alignment;
mod companions;
mod contest;
mod evidence;
mod families;
mod namesakes;
mod order;
mod sequences;
mod state;

pub(super) use alignment::{Pair, align};
pub(super) use families::{Family, Grain, RivalIndex, families};
pub(super) use order::Dispute;
pub(super) use state::{Pairing, Side, State, pair};
