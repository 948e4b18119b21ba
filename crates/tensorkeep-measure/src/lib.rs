//! Figures of tensors that are streamed: of one, of two side by side, and of a series. Depend on `tensorkeep` instead.

extern crate alloc;

mod distance;
mod heat_map;
mod numbers;
#[doc(hidden)]
pub mod pairs;
mod portrait;
mod stats;
mod track;

pub use distance::{Distance, Tolerance};
pub use heat_map::HeatMap;
pub use portrait::Portrait;
pub use stats::Stats;
pub use track::{Point, Purpose, TensorTrack, follow, judge};
