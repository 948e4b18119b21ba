//! Questions that take reading a whole checkpoint: is it sound, what is in it, and how does it differ from another?

mod damage;
mod diff;
mod numbers;
mod stats;
mod verify;

pub use diff::{Diff, Difference, Distance, TensorDiff, Tolerance};
pub use stats::Stats;
pub use verify::{Damage, Verification};
