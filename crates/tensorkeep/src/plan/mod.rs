//! Fitting a checkpoint to a list of parameter descriptions. Every framework loads through this.

mod display;
mod matching;
mod options;
mod report;

pub use matching::{Plan, Slot};
pub use options::{DTypePolicy, LoadOptions, ParamGroup};
pub use report::{Mismatch, RecordError, Report};
