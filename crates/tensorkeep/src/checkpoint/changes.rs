//! The account of what rules did to a checkpoint.

use alloc::{
    string::{String, ToString},
    vec::Vec,
};

use tensorkeep_core::base::DType;

use crate::rules::Rules;

/// Where each tensor of a checkpoint came from, and what became of the others, over all the rules that were applied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// One for each tensor, in order.
    pub tensors: Vec<Change>,
    /// The tensors that were left out, by their old names.
    pub dropped: Vec<String>,
    /// The rules that matched nothing, which is often a slip in a pattern.
    pub idle_rules: Vec<String>,
}

impl Changes {
    /// Whether one of `rules` was applied, and matched nothing.
    pub fn has_idle(&self, rules: &Rules) -> bool {
        rules.0.iter().any(|rule| self.idle_rules.contains(&rule.to_string()))
    }
}

/// How one tensor came to be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Its name now.
    pub name: String,
    /// The old name of each tensor that it was made from.
    pub sources: Vec<String>,
    /// Whether its element type was changed.
    pub cast: bool,
    /// Whether it was transposed, permuted, reshaped, sliced, split or joined.
    pub reshaped: bool,
    /// Whether a rule computed its values, as `dequantize`, `lora` and `weight_norm` do.
    pub computed: bool,
    /// The type that such a rule gave it.
    pub(crate) computed_as: Option<DType>,
}

impl Change {
    /// Whether it has another name than before.
    pub fn renamed(&self) -> bool {
        if self.computed {
            !self.sources.contains(&self.name)
        } else {
            self.sources != core::slice::from_ref(&self.name)
        }
    }
}
