//! The shapes of the weights: a vocabulary is followed, and any other size must be as the configuration says.

use tensorkeep_core::tensor::Tensor;

use super::{
    Verdict,
    comparison::{Comparison, Entry},
    heads, layers, mismatch,
    settings::{Settings, as_number},
};
use crate::model::ties;

/// In the architectures of the table: the end of a name, an axis, and the keys whose product its length is.
const MEASURES: [(&str, usize, &[&str]); 10] = [
    (".input_layernorm.weight", 0, &["hidden_size"]),
    (".output.LayerNorm.weight", 0, &["hidden_size"]),
    ("ln_f.weight", 0, &["n_embd"]),
    (".mlp.up_proj.weight", 0, &["intermediate_size"]),
    (".intermediate.dense.weight", 0, &["intermediate_size"]),
    (".self_attn.k_proj.weight", 0, &["num_key_value_heads", "head_dim"]),
    (".self_attn.o_proj.weight", 1, &["num_attention_heads", "head_dim"]),
    ("wpe.weight", 0, &["n_positions"]),
    ("embeddings.position_embeddings.weight", 0, &["max_position_embeddings"]),
    ("embeddings.token_type_embeddings.weight", 0, &["type_vocab_size"]),
];

pub(super) fn follow_vocabulary(comparison: &Comparison<'_>, settings: &mut Settings<'_>) -> Verdict {
    let key = settings.of_text("vocab_size");
    let stated = settings.number_before(&key);
    let tables: Vec<&Entry<'_>> =
        comparison.entries.iter().filter(|entry| ties::is_token_embedding(entry.now)).collect();
    let rows = |entry: &Entry<'_>| entry.now.shape()[0];
    let rows_before = |entry: &Entry<'_>| entry.before()?.shape().first().copied();

    let resized =
        tables.iter().find_map(|table| Some((rows_before(table)?, rows(table))).filter(|(old, new)| old != new));
    let (old, new) = match (resized, tables.first(), stated) {
        // Some models have rows beyond the vocabulary. What theirs should be is left to the check of every size.
        (Some((old, _)), _, Some(stated)) if stated != old => return Ok(()),
        (Some(sizes), ..) => sizes,
        (None, Some(table), Some(stated)) if tables.iter().all(|other| rows(other) == rows(table)) => {
            if !settings.config.is_known() && rows_before(table) != Some(stated) {
                return Ok(());
            }
            (stated, rows(table))
        }
        _ => return Ok(()),
    };
    settings.follow(&key, new)?;
    if old == new {
        return Ok(());
    }
    for other in ["vocab_size", "decoder_vocab_size"] {
        if settings.number_before(other) == Some(old) {
            settings.follow(other, new)?;
        }
    }

    let is_left = |entry: &&Entry<'_>| {
        let (name, shape) = (entry.now.name(), entry.now.shape());
        let length = if name.ends_with("logits_bias") { shape.last() } else { shape.first() };
        length == Some(&old) && (ties::is_token_embedding(entry.now) || ties::is_over_vocabulary(name))
    };
    if let Some(entry) = comparison.entries.iter().find(is_left) {
        return mismatch(format!("`{key}` would be {new}, but `{}` still has {old} tokens", entry.now.name()));
    }
    let is_cut_off = |id: &serde_json::Value| as_number(id).is_some_and(|id| (new..old).contains(&id));
    for key in settings.keys().iter().filter(|key| key.ends_with("token_id") || key.ends_with("token_index")) {
        let ids = settings.get(key);
        if is_cut_off(ids) || ids.as_array().is_some_and(|ids| ids.iter().any(is_cut_off)) {
            return mismatch(format!("`{key}` is {ids}, which a vocabulary of {new} no longer has"));
        }
    }
    Ok(())
}

pub(super) fn check(comparison: &Comparison<'_>, settings: &Settings<'_>, has_new_head: bool) -> Verdict {
    let stated = settings.stated_numbers();
    let followed = settings.followed.iter().filter(|edit| edit.key.ends_with("vocab_size"));
    let vocabularies: Vec<_> =
        followed.filter_map(|edit| Some((as_number(&edit.old), edit.new.as_ref()?.parse().ok()?))).collect();
    // A length is a sum of products of keys, so it changes by a multiple of what a key does.
    let is_explained = |old: usize, new: usize| {
        vocabularies.iter().any(|&(from, to): &(_, usize)| from.is_none_or(|from| from == old) && to == new)
            || stated
                .iter()
                .any(|&(from, to)| (old < new) == (from < to) && old.abs_diff(new).is_multiple_of(from.abs_diff(to)))
    };
    for entry in &comparison.entries {
        let (name, shape) = (entry.now.name(), entry.now.shape());
        let Some(old) = entry.before().map(|old| old.shape()) else { continue };
        if old == shape || (has_new_head && heads::is_classifier_part(name)) {
            continue;
        }
        let changed = old.iter().zip(shape).find(|&(&old, &new)| old != new && !is_explained(old, new));
        if changed.is_some() || old.len() != shape.len() {
            let keys = changed.map_or("the configuration".into(), |(&length, _)| settings.holders_of(length));
            return mismatch(format!("`{name}` is now {shape:?}, but {keys} makes it {old:?}"));
        }
    }
    if settings.config.is_known() { measure(comparison, settings) } else { Ok(()) }
}

fn measure(comparison: &Comparison<'_>, settings: &Settings<'_>) -> Verdict {
    // Codes are packed, and another part of the model has keys of its own.
    let tensors = comparison.entries.iter().map(|entry| entry.now);
    let is_plain = |tensor: &&Tensor| !comparison.weights.model.is_quantized() || tensor.shape().len() == 1;
    for tensor in tensors.filter(is_plain).filter(|tensor| layers::towers(tensor.name()) == 0) {
        let Some(&(_, axis, keys)) = MEASURES.iter().find(|(end, ..)| tensor.name().ends_with(end)) else { continue };
        let keys: Vec<String> = keys.iter().map(|key| settings.of_text(key)).collect();
        let expected = keys.iter().try_fold(1usize, |product, key| product.checked_mul(settings.number(key)?));
        if let Some(expected) = expected.filter(|expected| tensor.shape().get(axis) != Some(expected)) {
            let (name, shape, keys) = (tensor.name(), tensor.shape(), keys.join("` times `"));
            return mismatch(format!("`{name}` is {shape:?}, but `{keys}` is {expected}"));
        }
    }
    Ok(())
}
