//! What has to be known of the base model: its names, which way round its weights are, and what its head is tied to.

use hashbrown::{HashMap, HashSet};

use crate::{
    base::{Convention, Result, invalid, unsupported},
    rules::computed::tensors::Tensors,
    tensor::{Mark, Tensor},
};

pub(super) const HEAD: &str = "lm_head.weight";

/// What language models call their table of tokens.
const TOKEN_TABLES: [&str; 6] = ["embed_tokens", "wte", "word_embeddings", "embed_in", "embeddings", "shared"];

pub(super) struct Base<'a> {
    tensors: &'a Tensors<'a>,
    /// The first part of each name.
    roots: HashSet<&'a str>,
    /// For a module whose linear layers show it, whether their weights are `[in, out]`.
    is_turned_in: HashMap<&'a str, bool>,
}

impl<'a> Base<'a> {
    pub(super) fn new(tensors: &'a Tensors<'a>) -> Self {
        let roots =
            tensors.all.iter().filter_map(|tensor| tensor.name().split_once('.')).map(|(root, _)| root).collect();
        let mut is_turned_in = HashMap::new();
        for weight in &tensors.all {
            if let Some(layer) = weight.name().strip_suffix(".weight")
                && let &[rows, columns] = weight.shape()
                && rows != columns
                && let Some(bias) = tensors.get(&format!("{layer}.bias"))
            {
                is_turned_in.insert(parent(layer), bias.shape() == [columns]);
            }
        }
        Self { tensors, roots, is_turned_in }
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
        match weight.mark {
            Mark::Convention(convention) | Mark::Saved(convention) => return Ok(convention == Convention::Burn),
            Mark::Transposed => return Err(invalid!("an earlier rule turned it; merge the adapter first")),
            Mark::None | Mark::Fused if self.tensors.checkpoint.convention() == Some(Convention::Burn) => {
                return Ok(true);
            }
            Mark::None | Mark::Fused => {}
        }
        Ok(self.is_turned_in.get(parent(parent(weight.name()))).copied().unwrap_or(adapter_says))
    }

    /// The table of tokens, if the model's head is that same tensor and so is not stored.
    ///
    /// The error is for a head that can't be parted from it, and matters only if the adapter changes one of them.
    pub(super) fn table_behind_head(&self) -> Result<Option<(&'a Tensor, Result<()>)>> {
        let is_table = |tensor: &&&Tensor| {
            let layer = tensor.name().strip_suffix(".weight").and_then(|layer| layer.rsplit('.').next());
            tensor.shape().len() == 2 && layer.is_some_and(|layer| TOKEN_TABLES.contains(&layer))
        };
        let Some(&table) = self.tensors.all.iter().find(is_table) else { return Ok(None) };
        let is_stored_again = |tensor: &&Tensor| tensor.name() != table.name() && tensor.shape() == table.shape();
        if self.tensors.get(HEAD).is_some()
            || self.tensors.all.iter().any(|tensor| is_stored_again(tensor) && *tensor == table)
        {
            return Ok(None);
        }
        let Some(config) = self.tensors.checkpoint.side_json("config.json")? else { return Ok(None) };
        let model = config["architectures"][0].as_str().unwrap_or_default();
        let is_kind = |ends: &[&str]| ends.iter().any(|end| model.ends_with(end));
        if config["tie_word_embeddings"] == false {
            Ok(None)
        } else if is_kind(&["ForCausalLM", "LMHeadModel"]) {
            Ok(Some((table, Ok(()))))
        } else if is_kind(&["ForConditionalGeneration", "ForMaskedLM", "ForPreTraining"]) {
            let refusal = unsupported!("the adapter would part it from the head of {model}, which is tied to it");
            Ok(Some((table, Err(refusal.at_tensor(table.name())))))
        } else {
            Ok(None)
        }
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}
