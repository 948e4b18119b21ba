//! The weights that are being saved, beside those that their configuration came with.

use hashbrown::HashSet;
use tensorkeep_core::tensor::Tensor;
use tensorkeep_formats::Contents;

use super::{Verdict, heads, layers, mismatch, settings::Settings};
use crate::{checkpoint::Checkpoint, model::ties};

/// The ends of the names of buffers that older libraries saved, and that a model makes for itself.
const REMADE: [&str; 7] = [
    "position_ids",
    "token_type_ids",
    "inv_freq",
    ".attn.bias",
    "attention.bias",
    "masked_bias",
    "num_batches_tracked",
];
/// Layers that predict further tokens, for speculative decoding. transformers doesn't load them.
const UNLOADED: [&str; 2] = ["mtp.", "model.mtp."];

pub(super) struct Comparison<'a> {
    pub(super) weights: &'a Checkpoint,
    /// `None` if the configuration came with other weights, as it does beside a training checkpoint.
    pub(super) described: Option<&'a Contents>,
    /// One for each tensor.
    pub(super) entries: Vec<Entry<'a>>,
}

pub(super) struct Entry<'a> {
    pub(super) now: &'a Tensor,
    /// The described tensors that it was made from.
    pub(super) sources: Vec<&'a Tensor>,
    pub(super) is_computed: bool,
}

impl<'a> Entry<'a> {
    /// What it was, unless it is new, or was put together from codes and scales or the like.
    pub(super) fn before(&self) -> Option<&'a Tensor> {
        if let [only] = self.sources[..] { Some(only) } else { None }
    }
}

impl<'a> Comparison<'a> {
    pub(super) fn new(weights: &'a Checkpoint, described: Option<&'a Contents>) -> Self {
        let lineage = weights.lineage();
        let entry = |(place, now): (usize, &'a Tensor)| {
            let change = lineage.as_ref().and_then(|lineage| lineage.changes.tensors.get(place));
            let names = change.into_iter().flat_map(|change| &change.sources).map(String::as_str);
            let mut sources: Vec<_> = names.filter_map(|name| described?.get(name)).collect();
            if sources.is_empty() {
                sources.extend(described.and_then(|described| described.get(now.name())));
            }
            Entry { now, sources, is_computed: change.is_some_and(|change| change.computed) }
        };
        Self { weights, described, entries: weights.tensors().iter().enumerate().map(entry).collect() }
    }

    pub(super) fn is_new(&self, entry: &Entry<'_>) -> bool {
        self.described.is_some() && entry.sources.is_empty()
    }

    /// Refuses a tensor that is gone or new, unless the layers that were `removed`, a new head or a setting explain it.
    pub(super) fn check_complete(&self, settings: &Settings<'_>, removed: &[String], has_new_head: bool) -> Verdict {
        let Some(described) = self.described else { return Ok(()) };
        let embedding = described.tensors().iter().find(|tensor| ties::is_token_embedding(tensor));
        let is_of_head = |name: &str| {
            let is_outside_body = embedding.is_none_or(|table| root(table.name()) != root(name));
            heads::is_classifier_part(name) || is_outside_body || name.contains("pooler.")
        };
        let resized = settings.stated_numbers();
        let is_switched = settings.stated.iter().any(|edit| settings.get(&edit.key).is_boolean());
        let is_explained = |name: &str| {
            // Such as one of a layer's experts.
            let is_recounted = |number| resized.iter().any(|&(old, new)| number < old.max(new));
            is_switched || (has_new_head && is_of_head(name)) || layers::numbers(name).skip(1).any(is_recounted)
        };

        let used: HashSet<&str> = self.entries.iter().flat_map(|entry| &entry.sources).map(|old| old.name()).collect();
        let model = &self.weights.model;
        for name in described.tensors().iter().map(Tensor::name).filter(|name| !used.contains(name)) {
            let is_needless = REMADE.iter().any(|end| name.ends_with(end))
                || UNLOADED.iter().any(|start| name.starts_with(start))
                || (model.ties_head() && ties::is_tied_again(name))
                || (model.outdated.quantization && !name.ends_with(".weight") && !name.ends_with(".bias"));
            if is_needless || is_explained(name) || removed.iter().any(|layer| name.starts_with(layer)) {
                continue;
            }
            return mismatch(match name.rsplit_once(".experts.") {
                Some((layer, _)) => {
                    let count = layers::count_under(described, &format!("{layer}.experts."));
                    format!("`{name}` is gone, but {} still counts it", settings.holders_of(count))
                }
                None if ties::is_head(name) => format!("`{name}` is gone, but `tie_word_embeddings` is not true"),
                None => format!("`{name}` is gone, and the class in `architectures` would get random values for it"),
            });
        }
        let mut new = self.entries.iter().filter(|entry| self.is_new(entry)).map(|entry| entry.now.name());
        match new.find(|name| !ties::is_tied_again(name) && *name != model.head_name() && !is_explained(name)) {
            Some(name) => mismatch(format!("`{name}` is new, and the class in `architectures` would not load it")),
            None => Ok(()),
        }
    }
}

fn root(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}
