//! Questions that take reading a whole checkpoint: is it sound, what is in it, and how does it differ from others?

mod damage;
mod diff;
mod purposes;
mod stats;
mod track;
mod verify;

pub use diff::{Diff, Difference, TensorDiff};
pub use purposes::Purposes;
#[doc(inline)]
pub use tensorkeep_measure::{Distance, HeatMap, Point, Portrait, Purpose, Stats, TensorTrack, Tolerance};
pub use track::Track;
pub use verify::{Damage, Verification};
