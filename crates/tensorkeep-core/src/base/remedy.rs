//! What a caller can do about an error or a warning.

use core::fmt;

use super::{Allow, DType};

/// A setting or a rule that gets past an error or a warning.
///
/// It prints in the terms of this library. A program with flags or arguments of its own matches on it instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Read the data without checking it.
    SkipChecksums,
    /// Raise the limit that has this name.
    RaiseLimit(&'static str),
    /// Name the tensors that `state_dict()` leaves out.
    AllTensors,
    /// Go ahead with this kind of doubtful result.
    Allow(Allow),
    /// Allow the save to replace what is there.
    Overwrite,
    /// Save a folder of shards.
    Shard,
    /// Save the values that are not tensors, or say that they are to be left out.
    Values(bool),
    /// Name a side file that is to be copied.
    Include,
    /// Change a key of the model's configuration.
    SetConfig,
    /// Save in the structure that the file has.
    KeepStructure,
    /// Leave the tensor out.
    Drop,
    /// Cast the tensors of the first type to the second.
    Cast(DType, DType),
    /// Turn codes and scales into float weights.
    Dequantize,
    /// Merge the adapter into its base.
    Merge,
    /// Give the rules that make, of the base, the model that an adapter was trained on.
    AdapterRules,
    /// Have the rules worked out that lead to a file of the target model.
    Fit,
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SkipChecksums => f.write_str("to read it anyway, use `OpenOptions::checksums(false)`"),
            Self::RaiseLimit(name) => write!(f, "if you trust it, raise `Limits::{name}`"),
            Self::AllTensors => f.write_str("to keep them, use `OpenOptions::all_tensors(true)`"),
            Self::Allow(kind) => write!(f, "to go ahead anyway, use `Checkpoint::allow(Allow::{kind:?})`"),
            Self::Overwrite => f.write_str("to replace it, use `SaveOptions::overwrite(true)`"),
            Self::Shard => f.write_str("for a folder of shards, use `SaveOptions::max_shard_size`"),
            Self::Values(true) => f.write_str("to save the values too, use `SaveOptions::values(true)`"),
            Self::Values(false) => f.write_str("to leave the values out, use `SaveOptions::values(false)`"),
            Self::Include => f.write_str("to copy it, use `SaveOptions::include`"),
            Self::SetConfig => f.write_str("to change a key, use `Checkpoint::set_config`"),
            Self::KeepStructure => f.write_str("to keep the rest of the file, use `SaveOptions::keep_structure(true)`"),
            Self::Drop => f.write_str("leave it out, as `Rules::drop` does"),
            Self::Cast(_, to) => write!(f, "cast them to {to}, as `Rules::cast` does"),
            Self::Dequantize => f.write_str("dequantize it first, with `Rules::dequantize`"),
            Self::Merge => f.write_str("merge the adapter into the base instead, with `Rules::lora`"),
            Self::AdapterRules => f.write_str(
                "if the base uses other names, pass rules that rename it to the adapter's, with `Rules::lora_through`",
            ),
            Self::Fit => f.write_str("get the rules from `Checkpoint::fit`, with a .bpk of your model as the target"),
        }
    }
}
