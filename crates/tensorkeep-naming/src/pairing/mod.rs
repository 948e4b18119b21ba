//! Deciding which of the checkpoint's layers is which of the model's.
//!
//! Layers that differ only in their numbers form a family, and families pair as wholes. `chains` pairs the lists whose
//! ends one side names, `namesakes` the families that have one name, `contest` the others by the evidence, and
//! `sequences` what only its order identifies. `order` then checks that they count their blocks alike, `companions`
//! gives the convolutions their norms, and `guesses` takes back what only looks right.

mod alignment;
mod chains;
mod companions;
mod contest;
mod evidence;
mod families;
mod guesses;
mod namesakes;
mod order;
mod sequences;
mod state;

pub use alignment::{Alignment, Pair, align};
pub use families::{Family, Grain, RivalIndex, families};
pub use order::Dispute;
pub use state::{Earlier, Pairing, Side, State, pair};
