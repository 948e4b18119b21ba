//! The rules that take a checkpoint from its writer's own form to the usual one, before its names are paired.
//!
//! Each step does nothing for a model that has the writer's form itself. Its rules rename what they change, so that
//! applying them twice is the same as once.

mod experts;
#[cfg(feature = "std")]
mod keras;

use alloc::format;

use tensorkeep_core::tensor::Tensor;

use super::{Slot, names::leaf};
use crate::{checkpoint::Checkpoint, rules::Rules};

type Step = fn(&Checkpoint, &[Slot]) -> Rules;

pub(super) const STEPS: &[Step] = &[
    #[cfg(feature = "std")]
    super::encoded::decoding,
    #[cfg(feature = "std")]
    keras::as_pytorch,
    paddle_statistics,
    plain_rows,
    experts::as_the_model_has_them,
];

/// Undoes what the table of architectures says of a checkpoint's rows and values, unless the other side has the same.
pub(super) fn plain_rows(checkpoint: &Checkpoint, others: &[Slot]) -> Rules {
    let has_word = |name: &str, word: &str| name.split('.').any(|part| part == word);
    let is_only_here = |word: &str| {
        checkpoint.tensors().iter().any(|tensor| has_word(tensor.name(), word))
            && !others.iter().any(|slot| slot.names().any(|(name, _)| has_word(name, word)))
    };
    let mut rules = Rules::new();
    let Some(config) = checkpoint.model.config() else { return rules };
    if let Some(fused) = config.interleaving.as_ref().filter(|fused| is_only_here(fused.layer)) {
        rules = rules
            .regroup(format!("*.{}.*", fused.layer), 0, fused.heads, [fused.queries, 1, 1])
            .rename(format!(r"\.{}\.", regex::escape(fused.layer)), ".qkv.");
    }
    // Some code has this name for rows by head. Rows whose rotary order is known lie end to end, as `qkv` says.
    let is_end_to_end = |tensor: &Tensor| has_word(tensor.name(), "qkv_proj") && tensor.layout.known_rotary().is_some();
    if checkpoint.tensors().iter().any(is_end_to_end) && is_only_here("qkv_proj") {
        rules = rules.rename(r"\.qkv_proj\.", ".qkv.");
    }
    #[cfg(feature = "std")]
    if let Some(word) = config.architecture.and_then(|known| known.negative_exp.as_deref())
        && is_only_here(word)
        && others.iter().any(|slot| leaf(&slot.path) == "A_log")
    {
        rules = rules.log_negative(format!("*.{word}")).rename(format!(r"\.{}$", regex::escape(word)), ".A_log");
    }
    rules
}

fn paddle_statistics(checkpoint: &Checkpoint, slots: &[Slot]) -> Rules {
    let is_paddles = |name: &str| leaf(name) == "_variance";
    if !checkpoint.tensors().iter().any(|tensor| is_paddles(tensor.name()))
        || slots.iter().any(|slot| is_paddles(&slot.path))
    {
        return Rules::new();
    }
    Rules::new().rename(r"\._mean$", ".running_mean").rename(r"\._variance$", ".running_var")
}
