//! Parameter ids.

use core::fmt;

/// The identity of a parameter across saves and loads. Optimizers key their state by it. It prints in decimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ParamId(u64);

impl From<u64> for ParamId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl From<ParamId> for u64 {
    fn from(id: ParamId) -> Self {
        id.0
    }
}

impl fmt::Display for ParamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
