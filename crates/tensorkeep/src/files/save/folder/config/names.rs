//! Refusing names and layouts that `from_pretrained` would pass over, leaving the model's own weights random.

use tensorkeep_core::{
    base::{Convention, Warning},
    tensor::Tensor,
};

use super::{Verdict, comparison::Comparison};
use crate::{
    checkpoint::Checkpoint,
    model::{Config, names, ties},
};

/// What a model's classes call its body. `from_pretrained` adds or removes that as it needs.
const BODIES: [&str; 2] = ["model", "transformer"];

pub(super) fn check_framework(weights: &Checkpoint, config: &Config) -> Verdict {
    let refusal =
        |tensor: &Tensor, whose: &str| Err(Warning::ForeignNames { first: tensor.name().into(), whose: whose.into() });
    if let Some((tensor, whose)) = names::foreign(weights.tensors(), config) {
        return refusal(tensor, whose);
    }
    for tensor in weights.tensors() {
        if let Some(wrapper) = names::wrapper_in(tensor.name()) {
            return refusal(tensor, &format!("a wrapper's, with `{wrapper}` in it"));
        }
    }
    match weights.tensors().iter().find(|tensor| tensor.shape().len() == 2) {
        Some(matrix) if weights.convention() == Some(Convention::Burn) => refusal(matrix, "laid out for Burn"),
        _ => Ok(()),
    }
}

/// Refuses what rules have done to the model's own weights that no key could describe.
pub(super) fn check_kept(comparison: &Comparison<'_>, config: &Config) -> Verdict {
    let model_type = config.json["model_type"].as_str().unwrap_or_default();
    for entry in &comparison.entries {
        let (now, Some(&old)) = (entry.now, entry.sources.first()) else { continue };
        let is_decoded = entry.is_computed && entry.sources.len() > 1;
        let is_head = ties::is_head(now.name()) && ties::is_token_embedding(old);
        let is_tie = now.name() != old.name() && (is_head || comparison.weights.get(old.name()) == Some(now));
        let (rows, old_rows) = (now.layout.known_rotary(), old.layout.known_rotary());
        let whose = if is_decoded || is_tie {
            continue;
        } else if !loads_alike(old.name(), now.name(), model_type) {
            format!("not the model's own, which is `{}`", old.name())
        } else if now.layout.order().is_transposed() != old.layout.order().is_transposed() {
            "transposed".into()
        } else if rows.zip(old_rows).is_some_and(|(rows, old_rows)| rows.order != old_rows.order) {
            "in another rotary order".into()
        } else {
            continue;
        };
        return Err(Warning::ForeignNames { first: now.name().into(), whose });
    }
    Ok(())
}

/// Whether the names differ only by numbers, by what a wrapper put there, by the body's name, or as transformers
/// itself renames a norm's parameters.
fn loads_alike(old: &str, new: &str, model_type: &str) -> bool {
    let (old, new) = (words(old), words(new));
    old.ends_with(&new) || (new[1..] == old && (BODIES.contains(&new[0]) || new[0] == model_type))
}

fn words(name: &str) -> Vec<&str> {
    let mut parts: Vec<&str> = name.split('.').collect();
    let last = parts.pop().unwrap_or_default();
    parts.retain(|part| !names::WRAPPERS.contains(part));
    parts.iter_mut().filter(|part| part.parse::<usize>().is_ok()).for_each(|number| *number = "0");
    parts.push(match last {
        "gamma" if name.contains("LayerNorm") => "weight",
        "beta" if name.contains("LayerNorm") => "bias",
        other => other,
    });
    parts
}
