//! Making an adapter's changes to the base's weights.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{DType, Error, IndexMap, Remedy, Result, invalid},
    tensor::Tensor,
};
use tensorkeep_formats::adapters::{Adapter, Config, Layer, Placement, Whole};

use super::{
    base::{Base, TiedHead, is_top_head},
    detour::Detour,
    experts,
    pairs::{Pairs, Wanted, numbers},
};
use crate::{
    model::ties::is_token_embedding,
    rules::{
        Rules,
        computed::tensors::{Made, Tensors},
    },
};

/// The modules that lead from a model's body to its vocabulary, other than the head itself.
const HEAD_MODULES: [&str; 6] =
    ["lm_head", "cls", "vocab_transform", "vocab_layer_norm", "vocab_projector", "predictions"];

#[derive(Default)]
pub(in crate::rules) struct Merged {
    pub(in crate::rules) made: Vec<Made>,
    /// The tensors of a head in whose place the adapter has put another.
    pub(in crate::rules) dropped: HashSet<String>,
    /// Whether the head and the token embedding were one tensor, and now differ.
    pub(in crate::rules) unties: bool,
}

/// `rules` give the base the names and layouts that the adapter knows. Without any, those are inferred.
pub(super) fn merge(tensors: &Tensors<'_>, adapter: &Adapter, strength: f64, rules: &Rules) -> Result<Merged> {
    let (mut changed, tied) = if rules.is_empty() {
        Merger::run(tensors, adapter, strength, true)?
    } else {
        let detour = Detour::new(tensors.gathered(|_| true)?, rules.clone())?;
        let (changed, tied) = Merger::run(&Tensors::of(&detour.placed), adapter, strength, false)?;
        (detour.back(changed)?, tied)
    };

    let mut merged = Merged::default();
    let is_classifier = |name: &String| tensors.get(name).is_none() && !is_top_head(name);
    if adapter.config.as_ref().is_some_and(Config::gives_labels) && changed.keys().any(is_classifier) {
        let is_of_head =
            |name: &&str| is_top_head(name) || name.split('.').take(1).any(|root| HEAD_MODULES.contains(&root));
        merged.dropped = tensors.all.iter().map(|tensor| tensor.name()).filter(is_of_head).map(String::from).collect();
        changed.retain(|name, _| !merged.dropped.contains(name));
    } else if let Some(TiedHead { embedding, head, untying }) = tied {
        if changed.contains_key(head.name()) || changed.get(&embedding).is_some_and(|new| *new != head) {
            untying?;
            let dtype = tensors.get(&embedding).map_or(head.dtype(), Tensor::dtype);
            let values = changed.entry(head.name().into()).or_insert(head);
            *values = values.clone().rounded(dtype);
            merged.unties = true;
        }
    } else {
        let is_changed = |tensor: &Tensor| changed.contains_key(tensor.name());
        merged.unties = tensors.all.iter().filter(|head| is_top_head(head.name())).any(|head| {
            let mut others = tensors.all.iter().filter(|it| is_token_embedding(it) && it.shape() == head.shape());
            others.any(|other| is_changed(other) || is_changed(head))
        });
    }

    for (name, values) in changed {
        let old = tensors.get(&name);
        let values = match old.map(Tensor::dtype) {
            // Eight bits would round most of the update away.
            Some(dtype) if dtype.is_float() && dtype.bits() < 16 => values.rounded(DType::BF16),
            Some(dtype) if dtype.is_float() && values.dtype().is_float() => values.rounded(dtype),
            Some(dtype) => values.cast(dtype)?,
            None => values,
        };
        merged.made.push(Made::new(&name, values, old.as_slice()));
    }
    Ok(merged)
}

struct Merger<'a> {
    base: Base<'a>,
    adapter: &'a Adapter,
    strength: f64,
    pairs: Pairs,
    tied: Option<TiedHead>,
    /// The new values so far, as yet unrounded, under the names of the tensors in `pairs`.
    changed: IndexMap<String, Tensor>,
}

impl<'a> Merger<'a> {
    fn run(
        tensors: &'a Tensors<'a>,
        adapter: &'a Adapter,
        strength: f64,
        infers: bool,
    ) -> Result<(IndexMap<String, Tensor>, Option<TiedHead>)> {
        let base = Base::new(tensors);
        let layers = experts::unpacked(adapter, &base)?;
        let (pairs, tied) = (Pairs::default(), base.tied_head()?);
        let mut merger = Self { base, adapter, strength, pairs, tied, changed: IndexMap::default() };
        merger.pair(&layers, infers)?;

        // A tied head follows the embedding, and a layer's copy takes the place of the original that was saved with it.
        let mut whole: Vec<_> = adapter.whole.iter().collect();
        whole.sort_by_key(|whole| (is_top_head(&whole.name), whole.is_copy));
        for whole in whole {
            merger.replace(whole).map_err(|error| error.at_tensor(whole.tensor.name()))?;
        }
        let mut merged_into = HashSet::new();
        for layer in &layers {
            let weight = merger.merge_layer(layer).map_err(|error| error.at_tensor(&layer.key))?;
            if !merged_into.insert(weight.clone()) {
                return Err(invalid!("two of the adapter's layers would both be merged into `{weight}`"));
            }
        }

        let Self { mut changed, pairs, tied, .. } = merger;
        if let Some(detour) = pairs.detour {
            let is_placed = |name: &String| tensors.get(name).is_none() && detour.is_rearranged(name);
            let placed;
            (placed, changed) = changed.into_iter().partition(|(name, _)| is_placed(name));
            for (name, values) in detour.back(placed)? {
                if changed.insert(name.clone(), values).is_some() {
                    return Err(invalid!("two of the adapter's layers would both be merged into `{name}`"));
                }
            }
        }
        Ok((changed, tied))
    }

    fn pair(&mut self, layers: &[Layer], infers: bool) -> Result<()> {
        let is_in_out = self.adapter.config.as_ref().is_some_and(Config::fan_in_fan_out);
        let mut wanted = Vec::new();
        for layer in layers {
            let mut shape = layer.update.as_ref().map(|update| update.shape());
            if layer.placement == Placement::Embedding || (is_in_out && layer.placement == Placement::Linear) {
                shape.iter_mut().for_each(|shape| shape.reverse());
            }
            wanted.push(Wanted { name: &layer.weight, component: &layer.component, shape });
        }
        self.pairs = Pairs::by_names(&self.base, &wanted)?;

        let mut named: HashSet<&str> = wanted.iter().map(|wanted| wanted.name).collect();
        for Whole { name, tensor, .. } in self.adapter.whole.iter().filter(|whole| named.insert(&whole.name)) {
            self.pairs.found.extend(self.base.find(name).map(|found| (name.clone(), found.clone())));
            // A head for a new task is no other layer, however alike their shapes are.
            if !self.is_new_head(name) {
                wanted.push(Wanted { name, component: "", shape: Some(tensor.shape().into()) });
            }
        }
        // These two may have gained tokens, so that their shapes don't pair them.
        for name in named {
            if !self.pairs.found.contains_key(name) {
                let head = self.tied.as_ref().map(|tied| &tied.head).filter(|_| is_top_head(name));
                self.pairs.found.extend(head.or(self.base.by_role(name)).map(|found| (name.into(), found.clone())));
            }
        }
        if infers { self.pairs.infer(&self.base, &wanted) } else { Ok(()) }
    }

    fn is_new_head(&self, name: &str) -> bool {
        let root = name.split('.').next().unwrap_or_default();
        self.adapter.config.as_ref().is_some_and(|config| config.copies(&format!("{root}.")))
    }

    /// The tensor that the adapter knows as `name`, with any change made so far.
    fn current(&self, name: &str) -> Result<Tensor> {
        let found = self.pairs.found.get(name).ok_or_else(|| no_base(name))?;
        let follows = self.tied.as_ref().map(|tied| &tied.head).filter(|head| head.name() == found.name());
        Ok(self.changed.get(found.name()).or(follows).map_or(found.clone(), |new| {
            let mut new = new.clone().named(found.name());
            new.describe_as(found);
            new
        }))
    }

    fn replace(&mut self, Whole { name, tensor, is_copy }: &Whole) -> Result<()> {
        if *is_copy && !self.pairs.found.contains_key(name) && (self.is_new_head(name) || numbers(name).is_empty()) {
            self.changed.insert(name.clone(), tensor.clone());
            return Ok(());
        }
        let old = self.current(name)?;
        // A table may have gained tokens, and a head classes.
        if old.shape().get(1..) != tensor.shape().get(1..) {
            return Err(invalid!("it is {:?}, but the base's is {:?}", tensor.shape(), old.shape()));
        }
        // PEFT saves the model's own embedding and head if it has grown. Those are still one tensor.
        if let Some(TiedHead { embedding, head, .. }) = self.tied.as_mut().filter(|_| !is_copy) {
            if old.name() == embedding {
                *head = tensor.clone().named(head.name());
            } else if old.name() == head.name() && self.changed.get(embedding) == Some(head) {
                return Ok(());
            }
        }
        self.changed.insert(old.name().into(), tensor.clone());
        Ok(())
    }

    /// Returns the name of the weight that it went into.
    fn merge_layer(&mut self, layer: &Layer) -> Result<String> {
        let weight = self.current(&layer.weight)?;
        if let Some(update) = &layer.update {
            let is_transposed = match (layer.placement, weight.shape()) {
                (Placement::AsGiven, _) => false,
                (Placement::Embedding, _) => true,
                (Placement::LinearOrEmbedding, _) if is_token_embedding(&weight) => true,
                (_, [rows, columns]) if rows == columns => {
                    let adapter_says = self.adapter.config.as_ref().is_some_and(Config::fan_in_fan_out);
                    self.base.is_square_turned(&weight, adapter_says)?
                }
                (_, &[rows, columns]) => update.shape() == [columns, rows],
                _ => false,
            };
            self.changed.insert(weight.name().into(), layer.merged(&weight, is_transposed, self.strength)?);
        }
        if layer.bias.is_some() {
            let name = format!("{}.bias", weight.name().strip_suffix(".weight").unwrap_or(weight.name()));
            let bias = self.changed.get(&name).or(self.base.tensors.get(&name)).ok_or_else(|| no_base(&name))?;
            self.changed.insert(name.clone(), layer.merged_bias(bias, self.strength)?);
        }
        Ok(weight.name().into())
    }
}

fn no_base(name: &str) -> Error {
    invalid!("the base has no `{name}`; check that the adapter was trained on this model")
        .with_remedy(Remedy::AdapterRules)
}
