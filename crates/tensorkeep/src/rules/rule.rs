//! One rule, as data. Its serde form is its line in a rules file, and so it may gain variants but never change.

use alloc::{format, string::String, vec::Vec};
use core::fmt;

use serde::{Deserialize, Serialize};
use tensorkeep_core::base::Convention;

#[cfg(feature = "std")]
use super::computed::{Lora, Stated};
use super::{
    cast::Cast,
    pattern::{Literal, Pattern},
    rotary::RotaryRule,
    rows::Heads,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Rule {
    Subtree(String),
    Keep(Pattern),
    Drop(Pattern),
    StripPrefix(String),
    AddPrefix(String),
    Rename {
        from: String,
        to: String,
    },
    Renumber(Pattern),
    Cast(Cast),
    Transpose(Pattern),
    Permute {
        matching: Pattern,
        axes: Vec<usize>,
    },
    Reshape {
        matching: Pattern,
        shape: Vec<isize>,
    },
    Slice {
        matching: Pattern,
        axis: usize,
        #[serde(default)]
        start: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        end: Option<usize>,
    },
    Rank {
        matching: Pattern,
        axis: usize,
        rank: usize,
        of: usize,
    },
    Split {
        from: String,
        axis: usize,
        to: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sizes: Option<Vec<usize>>,
    },
    Join {
        from: Vec<String>,
        axis: usize,
        to: String,
    },
    Stack(Pattern),
    Unstack(Pattern),
    Reorder {
        matching: Pattern,
        axis: usize,
        order: Vec<usize>,
    },
    Regroup(Heads),
    Interleave(Heads),
    Rotary(RotaryRule),
    AsIs(Pattern),
    #[cfg(feature = "std")]
    Add {
        matching: Pattern,
        value: f64,
    },
    #[cfg(feature = "std")]
    Scale {
        matching: Pattern,
        by: f64,
    },
    #[cfg(feature = "std")]
    LogNegative(Pattern),
    #[cfg(feature = "std")]
    NegativeExp(Pattern),
    #[cfg(feature = "std")]
    Dequantize(Stated),
    #[cfg(feature = "std")]
    Lora(Lora),
    #[cfg(feature = "std")]
    WeightNorm {},
    Convention {
        matching: Pattern,
        is: Convention,
    },
    Tie {
        name: String,
        to: String,
    },
}

impl Rule {
    /// Whether it makes new values. Its errors are then about the checkpoint, and not about the rule.
    pub(crate) fn computes(&self) -> bool {
        #[cfg(feature = "std")]
        {
            use Rule::{Add, Dequantize, LogNegative, Lora, NegativeExp, Scale, WeightNorm};
            matches!(
                self,
                Dequantize(_) | Lora(_) | WeightNorm {} | Add { .. } | Scale { .. } | LogNegative(_) | NegativeExp(_)
            )
        }
        #[cfg(not(feature = "std"))]
        false
    }
}

/// As the call on `Rules` that makes it.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Subtree(path) => write!(f, "subtree({path:?})"),
            Self::Keep(pattern) => write!(f, "keep({pattern})"),
            Self::Drop(pattern) => write!(f, "drop({pattern})"),
            Self::StripPrefix(prefix) => write!(f, "strip_prefix({prefix:?})"),
            Self::AddPrefix(prefix) => write!(f, "add_prefix({prefix:?})"),
            Self::Rename { from, to } => write!(f, "rename({}, {to:?})", Literal(from)),
            Self::Renumber(pattern) => write!(f, "renumber({pattern})"),
            Self::Cast(cast) => write!(f, "cast({cast})"),
            Self::Transpose(pattern) => write!(f, "transpose({pattern})"),
            Self::Permute { matching, axes } => write!(f, "permute({matching}, {axes:?})"),
            Self::Reshape { matching, shape } => write!(f, "reshape({matching}, {shape:?})"),
            Self::Slice { matching, axis, start, end: None } => write!(f, "slice({matching}, {axis}, {start}..)"),
            Self::Slice { matching, axis, start, end: Some(end) } => {
                write!(f, "slice({matching}, {axis}, {start}..{end})")
            }
            Self::Rank { matching, axis, rank, of } => write!(f, "rank({matching}, {axis}, {rank}, {of})"),
            Self::Split { from, axis, to, sizes: None } => write!(f, "split({}, {axis}, {to:?})", Literal(from)),
            Self::Split { from, axis, to, sizes: Some(sizes) } => {
                write!(f, "split_sized({}, {axis}, {:?})", Literal(from), to.iter().zip(sizes).collect::<Vec<_>>())
            }
            Self::Join { from, axis, to } => {
                let from: Vec<_> = from.iter().map(|regex| format!("{}", Literal(regex))).collect();
                write!(f, "join([{}], {axis}, {to:?})", from.join(", "))
            }
            Self::Stack(lists) => write!(f, "stack({lists})"),
            Self::Unstack(lists) => write!(f, "unstack({lists})"),
            Self::Reorder { matching, axis, order } => write!(f, "reorder({matching}, {axis}, {order:?})"),
            Self::Regroup(heads) => write!(f, "regroup({heads})"),
            Self::Interleave(heads) => write!(f, "interleave({heads})"),
            Self::AsIs(pattern) => write!(f, "as_is({pattern})"),
            #[cfg(feature = "std")]
            Self::Add { matching, value } => write!(f, "add({matching}, {value:?})"),
            #[cfg(feature = "std")]
            Self::Scale { matching, by } => write!(f, "scale({matching}, {by:?})"),
            #[cfg(feature = "std")]
            Self::LogNegative(pattern) => write!(f, "log_negative({pattern})"),
            #[cfg(feature = "std")]
            Self::NegativeExp(pattern) => write!(f, "negative_exp({pattern})"),
            Self::Rotary(rule) => write!(f, "rotary({}, {})", rule.matching, rule.rotary()),
            #[cfg(feature = "std")]
            Self::Dequantize(stated) => stated.fmt(f),
            #[cfg(feature = "std")]
            Self::Lora(lora) => lora.fmt(f),
            #[cfg(feature = "std")]
            Self::WeightNorm {} => f.write_str("weight_norm()"),
            Self::Convention { matching, is } => write!(f, "convention({matching}, Convention::{is:?})"),
            Self::Tie { name, to } => write!(f, "tie({name:?}, {to:?})"),
        }
    }
}
