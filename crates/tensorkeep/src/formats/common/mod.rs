//! What the formats' readers and writers share.

pub(crate) mod carried;
pub(crate) mod cost;
pub(crate) mod json_value;
mod layouts;
pub(super) mod opening;
pub(crate) mod ordered;
pub(super) mod output;
pub(super) mod ranges;
