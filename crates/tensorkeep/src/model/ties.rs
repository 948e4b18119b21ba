//! What transformers calls the tensors that it ties: a token embedding, and the head that shares it.

use hashbrown::HashMap;
use tensorkeep_core::{base::Result, tensor::Tensor};
use tensorkeep_formats::{Contents, dedupe_by};

/// The head of a causal language model.
pub(crate) const CAUSAL_HEAD: &str = "lm_head.weight";
const HEADS: [&str; 7] = [
    "lm_head",
    "lm_head.decoder",
    "predictions.decoder",
    "vocab_projector",
    "proj_out",
    "embed_out",
    "output_projection",
];
/// The embedding of an encoder and a decoder together, and the names that each has for it.
const SHARED_EMBEDDING: &str = "shared";
const USERS_OF_SHARED: [&str; 2] = ["encoder.embed_tokens", "decoder.embed_tokens"];
const EMBEDDINGS: [&str; 6] = [SHARED_EMBEDDING, "embed_tokens", "wte", "word_embeddings", "embed_in", "embeddings"];

pub(crate) fn is_token_embedding(tensor: &Tensor) -> bool {
    tensor.shape().len() == 2 && is_embedding_name(tensor.name())
}

pub(crate) fn is_embedding_name(name: &str) -> bool {
    is_weight_of(name, &EMBEDDINGS)
}

/// Whether it is the weight of a head over the vocabulary.
pub(crate) fn is_head(name: &str) -> bool {
    is_weight_of(name, &HEADS)
}

/// Whether it is any tensor of such a head that has a row for each token.
#[cfg(feature = "save")]
pub(crate) fn is_over_vocabulary(name: &str) -> bool {
    let layer = name.rsplit_once('.').map_or("", |(layer, _)| layer);
    is_head(&format!("{layer}.weight")) || name.ends_with("predictions.bias") || name == "final_logits_bias"
}

/// Whether a model that ties its head fills the tensor of this name from its token embedding.
#[cfg(feature = "save")]
pub(crate) fn is_tied_again(name: &str) -> bool {
    is_head(name) || is_weight_of(name, &USERS_OF_SHARED)
}

/// The weights of a model that ties its head, without the names that transformers will tie again when it loads them.
///
/// Any other tie is stored under each name, since no loader would know to restore it.
pub(crate) fn store_once(weights: &Contents) -> Result<Contents> {
    let mut embedding_of: HashMap<&str, &Tensor> = HashMap::new();
    for tie in weights.ties() {
        let shared = tie.iter().find(|name| is_weight_of(name, &[SHARED_EMBEDDING]));
        let Some(embedding) = shared.or_else(|| tie.iter().find(|name| is_weight_of(name, &EMBEDDINGS))) else {
            continue;
        };
        for name in &tie {
            if is_head(name) || (shared.is_some() && is_weight_of(name, &USERS_OF_SHARED)) {
                embedding_of.insert(name, weights.tensor(embedding)?);
            }
        }
    }
    dedupe_by(weights, |tensor| embedding_of.get(tensor.name()).copied().unwrap_or(tensor))
}

/// Whether `name` is the weight of a layer whose path ends, in whole parts, with one of `layers`.
fn is_weight_of(name: &str, layers: &[&str]) -> bool {
    let Some(path) = name.strip_suffix(".weight") else { return false };
    layers.iter().filter_map(|layer| path.strip_suffix(layer)).any(|start| start.is_empty() || start.ends_with('.'))
}
