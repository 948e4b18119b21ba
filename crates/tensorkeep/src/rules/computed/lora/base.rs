//! What has to be known of the base model: its names, which way round its weights are, and what its head is tied to.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Convention, Result, invalid, unsupported},
    tensor::{Orientation, Tensor},
};

use super::pairs::numbers;
use crate::{
    model::{
        HeadKind,
        jury::{Jury, Verdict, shown_by_bias},
        ties::{is_embedding_name, is_head, is_token_embedding},
    },
    rules::computed::tensors::Tensors,
};

pub(super) struct Base<'a> {
    pub(super) tensors: &'a Tensors<'a>,
    /// The first part of each name.
    roots: HashSet<&'a str>,
    /// What the oblong weights of each module show.
    jury: Jury<&'a str, Orientation>,
}

impl<'a> Base<'a> {
    pub(super) fn new(tensors: &'a Tensors<'a>) -> Self {
        let roots =
            tensors.all.iter().filter_map(|tensor| tensor.name().split_once('.')).map(|(root, _)| root).collect();
        let mut jury = Jury::new();
        for weight in &tensors.all {
            if let Some(layer) = weight.name().strip_suffix(".weight")
                && let Some(bias) = tensors.get(&format!("{layer}.bias"))
                && let Some(shown) = shown_by_bias(weight, bias)
            {
                jury.hear_matrix(parent(layer), weight, shown);
            }
        }
        Self { tensors, roots, jury }
    }

    /// The tensor that the adapter knows as `name`. Only one of the two may have been saved with its head, and then
    /// its names have one more part in front.
    pub(super) fn find(&self, name: &str) -> Option<&'a Tensor> {
        if let Some(tensor) = self.tensors.get(name) {
            return Some(tensor);
        }
        if let Some((root, rest)) = name.split_once('.')
            && !self.roots.contains(root)
            && let Some(tensor) = self.tensors.get(rest)
        {
            return Some(tensor);
        }
        let mut longer = self.roots.iter().filter_map(|root| self.tensors.get(&format!("{root}.{name}")));
        longer.next().filter(|_| longer.next().is_none())
    }

    /// Whether a square linear weight is `[in, out]`: as its neighbours are, or else as the adapter says.
    pub(super) fn is_square_turned(&self, weight: &Tensor, adapter_says: bool) -> Result<bool> {
        match self.jury.judge(weight, [parent(parent(weight.name()))]) {
            Verdict::Agreed(orientation) => Ok(orientation == Orientation::InOut),
            Verdict::Silent => Ok(adapter_says || self.tensors.checkpoint.convention() == Some(Convention::Burn)),
            Verdict::Split => Err(invalid!(
                "it is square, and a rule has transposed it or its neighbours, or they disagree; merge the adapter \
                 first, or state its layout with a `convention` rule"
            )),
        }
    }

    /// Whether any linear weight is `[in, out]`, as far as the base alone shows.
    pub(super) fn is_in_out(&self, weight: &Tensor) -> Result<bool> {
        let bias = self.tensors.get(&format!("{}.bias", parent(weight.name())));
        match bias.and_then(|bias| shown_by_bias(weight, bias)) {
            Some(shown) => Ok(shown == Orientation::InOut),
            None => self.is_square_turned(weight, false).map_err(|error| error.at_tensor(weight.name())),
        }
    }

    /// The base's only token embedding or head, if `name` is that of one.
    pub(super) fn by_role(&self, name: &str) -> Option<&'a Tensor> {
        // An encoder and a decoder each use the `shared` embedding, and an adapter of one must not change the other.
        let is_embedding = |name: &str| is_embedding_name(name) && !name.ends_with("shared.weight");
        let has_role = |other: &str| if is_top_head(name) { is_top_head(other) } else { is_embedding(other) };
        let mut alike = self.tensors.all.iter().copied().filter(|tensor| has_role(tensor.name()));
        alike.next().filter(|_| has_role(name) && alike.next().is_none())
    }

    /// The model's head, if that is the token embedding and so is not stored.
    pub(super) fn tied_head(&self) -> Result<Option<TiedHead>> {
        let (all, model) = (&self.tensors.all, &self.tensors.checkpoint.model);
        let Some(&embedding) = all.iter().find(|tensor| is_token_embedding(tensor)) else { return Ok(None) };
        let is_stored_again = all.iter().any(|&tensor| tensor.name() != embedding.name() && tensor == embedding);
        if is_stored_again || all.iter().any(|tensor| is_top_head(tensor.name())) {
            return Ok(None);
        }
        let Some(config) = model.needed_config()?.filter(|_| model.ties_missing_head()) else { return Ok(None) };
        // A model that also sees or hears has a causal model inside, and in older files under a prefix.
        let (start, end) = embedding.name().split_once("model.embed_tokens.").unwrap_or_default();
        let is_composite = end == "weight" && config.head == Some(HeadKind::Other);
        let name = match start {
            "language_model." if is_composite => format!("{start}{}", model.head_name()),
            _ => model.head_name().into(),
        };
        let untying = match config.head {
            None => return Ok(None),
            Some(HeadKind::Other) if !is_composite => {
                let class = config.class.as_deref().unwrap_or_default();
                Err(unsupported!("the adapter would untie it from the head of {class}").at_tensor(embedding.name()))
            }
            Some(_) => Ok(()),
        };
        Ok(Some(TiedHead { embedding: embedding.name().into(), head: embedding.clone().named(name), untying }))
    }
}

pub(super) struct TiedHead {
    pub(super) embedding: String,
    /// The embedding's values, under the name that the head would be stored by.
    pub(super) head: Tensor,
    /// It fails for a head that can't be untied, which matters only if the adapter changes one of the two.
    pub(super) untying: Result<()>,
}

/// Whether it is the weight of a head over the vocabulary. The blocks of a diffusion model have a `proj_out` too.
pub(super) fn is_top_head(name: &str) -> bool {
    is_head(name) && numbers(name).is_empty()
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}
