//! The account of what rules did to a checkpoint.

use alloc::{string::String, vec::Vec};

/// Where each tensor of a checkpoint came from, and what became of the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// One for each tensor that the rules gave, in order.
    pub tensors: Vec<Change>,
    /// The tensors that were left out, by their old names.
    pub dropped: Vec<String>,
    /// The rules that matched nothing, which is often a slip in a pattern.
    pub idle_rules: Vec<String>,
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

/// What a model's `config.json` says that rules have made untrue.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Outdated {
    /// The type of its weights.
    pub(crate) element_type: bool,
    /// That it is quantized.
    pub(crate) quantization: bool,
    /// That its head is its table of tokens.
    pub(crate) tied_head: bool,
}
