//! What has to be known of the base model: its names, which way round its weights are, and what its head is tied to.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Convention, Result, invalid, unsupported},
    tensor::{Orientation, Tensor},
};

use crate::{
    model::{
        HeadKind,
        jury::{Jury, Verdict, shown_by_bias},
        ties::{CAUSAL_HEAD, is_token_embedding},
    },
    rules::computed::tensors::Tensors,
};

pub(super) struct Base<'a> {
    tensors: &'a Tensors<'a>,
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

    /// The token embedding, if the model's head is that same tensor and so is not stored.
    ///
    /// The error is for a head that can't be untied from it, and matters only if the adapter changes one of them.
    pub(super) fn embedding_behind_head(&self) -> Result<Option<(&'a Tensor, Result<()>)>> {
        let (all, model) = (&self.tensors.all, &self.tensors.checkpoint.model);
        let Some(&embedding) = all.iter().find(|tensor| is_token_embedding(tensor)) else { return Ok(None) };
        let is_stored_again = all.iter().any(|&tensor| tensor.name() != embedding.name() && tensor == embedding);
        if is_stored_again || self.tensors.get(CAUSAL_HEAD).is_some() {
            return Ok(None);
        }
        let Some(config) = model.needed_config()?.filter(|_| model.ties_missing_head()) else { return Ok(None) };
        let untying = |head| match head {
            HeadKind::Causal => Ok(()),
            HeadKind::Other => {
                let class = config.class.as_deref().unwrap_or_default();
                Err(unsupported!("the adapter would untie it from the head of {class}").at_tensor(embedding.name()))
            }
        };
        Ok(config.head.map(|head| (embedding, untying(head))))
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}
