//! Fitting a checkpoint to a list of parameter descriptions. Every framework loads through this.

mod display;
mod export;
mod lookup;
mod matching;
mod options;
mod orientation;
mod planner;
mod report;
mod restore;
mod route;
mod watch;

pub use export::{to_burn, to_pytorch};
pub(crate) use options::LoadOptions;
pub use options::{DTypePolicy, Habits, ParamGroup};
pub use planner::Plan;
pub use report::{Mismatch, RecordError, Report};
pub use route::Route;
pub(in crate::load) use watch::Watch;
