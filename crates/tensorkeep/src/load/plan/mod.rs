//! Fitting a checkpoint to a list of parameter descriptions. Every framework loads through this.

mod display;
mod export;
mod lookup;
#[cfg(feature = "std")]
mod low_rank;
mod matching;
mod options;
mod orientation;
mod planner;
mod report;
mod restore;
mod route;

#[cfg(feature = "std")]
pub(super) use display::write_rules;
pub use export::{note_rotary_order, to_burn, to_pytorch};
#[cfg(feature = "std")]
pub use low_rank::LowRank;
pub(crate) use options::LoadOptions;
pub use options::{DTypePolicy, Habits, ParamGroup};
pub use planner::Plan;
pub use report::{Ground, Mismatch, RecordError, Report};
pub use route::Route;
