//! Telling a piece of a checkpoint from a whole one.

use super::Format;
use crate::checkpoint::{Checkpoint, Value, Warning};

/// Warns if what the caller opened is only a piece. It is not for the files that a folder's reader opens and joins.
pub(crate) fn warn_of_piece(checkpoint: &mut Checkpoint) {
    if let Some(warning) = split_gguf(checkpoint) {
        checkpoint.warn(warning);
    }
}

/// llama.cpp's `gguf-split` gives every part these three keys.
fn split_gguf(checkpoint: &Checkpoint) -> Option<Warning> {
    if checkpoint.format() != Some(Format::Gguf) {
        return None;
    }
    let number_at = |key| match checkpoint.values().get(key)? {
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    };
    let count = number_at("split.count")?;
    let has_every_tensor = number_at("split.tensors.count") == Some(checkpoint.tensors().len() as u64);
    if count < 2 || has_every_tensor {
        return None;
    }
    Some(Warning::SplitPart { number: number_at("split.no")?.saturating_add(1), count })
}
