//! The conventions by which frameworks name and lay out their tensors.

use core::fmt;

use serde::{Deserialize, Serialize};

/// Whose names and layouts a checkpoint's tensors follow, whatever its format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Convention {
    /// PyTorch's and candle's: a linear weight is `[out, in]`, and a norm has `weight` and `bias`.
    PyTorch,
    /// Burn's: a linear weight is `[in, out]`, and a norm has `gamma` and `beta`.
    Burn,
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::PyTorch => "PyTorch",
            Self::Burn => "Burn",
        })
    }
}
