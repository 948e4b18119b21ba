//! What a caller can do about an error.

use core::fmt;

use super::dtype::DType;

/// A setting or a rule that gets past an [`Error`](crate::Error).
///
/// It prints in the terms of this library. A program with flags or arguments of its own matches on it instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Read the data without checking it.
    SkipChecksums,
    /// Raise the field of [`Limits`](crate::Limits) that has this name.
    RaiseLimit(&'static str),
    /// Allow the save to replace what is there.
    Overwrite,
    /// Leave the tensor out.
    Drop,
    /// Cast the tensors of the first type to the second.
    Cast(DType, DType),
    /// Save a folder of shards.
    Shard,
    /// Turn codes and scales into float weights.
    Dequantize,
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SkipChecksums => f.write_str("to read it anyway, use `OpenOptions::checksums(false)`"),
            Self::RaiseLimit(name) => write!(f, "if you trust it, raise `Limits::{name}`"),
            Self::Overwrite => f.write_str("to replace it, use `SaveOptions::overwrite(true)`"),
            Self::Drop => f.write_str("leave it out, as `Rules::drop` does"),
            Self::Cast(_, to) => write!(f, "cast them to {to}, as `Rules::cast` does"),
            Self::Dequantize => f.write_str("make float weights first, with `Rules::dequantize`"),
            Self::Shard => f.write_str("for a folder of shards, use `SaveOptions::max_shard_size`"),
        }
    }
}
