//! Deciding which of the checkpoint's layers is which of the model's.
//!
//! Layers that differ only in their numbers form a family, and families pair as wholes. `namesakes` pairs those that
//! have one name, `contest` the others by the evidence, and `order` then checks that they count their blocks alike.

mod alignment;
mod contest;
mod evidence;
mod families;
mod namesakes;
mod order;
mod state;

pub(super) use alignment::{Pair, align};
pub(super) use families::{Family, Grain, RivalIndex, families};
pub(super) use order::Dispute;
pub(super) use state::{Pairing, Side, State, pair};
