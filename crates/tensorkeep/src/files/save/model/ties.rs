//! Storing once the tensors that `transformers` will tie again when it loads them.

use serde_json::Value;

use super::CONFIG;
use crate::{
    base::Result,
    checkpoint::{Checkpoint, dedupe_by},
    tensor::Tensor,
};

/// The kinds of model that tie their head unless told otherwise, so that older configurations don't mention it.
const TIED_BY_DEFAULT: &str = "albert bart bert bloom camembert distilbert gemma gemma2 gemma3_text gpt2 gpt_bigcode \
                               gpt_neo longt5 m2m_100 marian mbart opt pegasus roberta t5 whisper xlm-roberta";

/// The table of tokens of an encoder and a decoder together.
const SHARED_TABLE: &str = "shared.weight";
const USERS_OF_SHARED: [&str; 2] = ["encoder.embed_tokens.weight", "decoder.embed_tokens.weight"];
const TABLES: [&str; 4] = ["embed_tokens.weight", "wte.weight", "word_embeddings.weight", "embed_in.weight"];
const HEADS: [&str; 6] = [
    "lm_head.weight",
    "lm_head.decoder.weight",
    "predictions.decoder.weight",
    "vocab_projector.weight",
    "proj_out.weight",
    "embed_out.weight",
];

/// The weights without the names that their configuration ties to the table of tokens, and that are tied to it here.
///
/// Any other tie is stored under each name, since no loader would know to restore it.
pub(in crate::files::save) fn store_declared_once(weights: &Checkpoint) -> Result<Option<Checkpoint>> {
    // A configuration that can't be read declares nothing.
    if !weights.side_json(CONFIG).ok().flatten().is_some_and(|config| declares_tie(&config)) {
        return Ok(None);
    }
    let mut tables: hashbrown::HashMap<&str, &Tensor> = hashbrown::HashMap::new();
    for tie in weights.ties() {
        let shared = tie.iter().find(|name| ends_in(name, &[SHARED_TABLE]));
        let Some(table) = shared.or_else(|| tie.iter().find(|name| ends_in(name, &TABLES))) else { continue };
        for name in &tie {
            if ends_in(name, &HEADS) || (shared.is_some() && ends_in(name, &USERS_OF_SHARED)) {
                tables.insert(name, weights.tensor(table)?);
            }
        }
    }
    dedupe_by(weights, |tensor| tables.get(tensor.name()).copied().unwrap_or(tensor)).map(Some)
}

fn declares_tie(config: &Value) -> bool {
    let Some(model_type) = config["model_type"].as_str() else { return false };
    config["tie_word_embeddings"].as_bool().unwrap_or_else(|| TIED_BY_DEFAULT.split(' ').any(|tied| tied == model_type))
}

/// Whether the last whole parts of `name` are one of `ends`.
fn ends_in(name: &str, ends: &[&str]) -> bool {
    ends.iter().filter_map(|end| name.strip_suffix(end)).any(|start| start.is_empty() || start.ends_with('.'))
}
