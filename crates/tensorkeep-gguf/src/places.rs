//! The tensors that a model's settings call for, and finding each among those that a checkpoint has.

use std::collections::{HashMap, HashSet};

use tensorkeep_core::{
    base::{Remedy, Result, Warning, invalid},
    tensor::{Layout, Orientation, Tensor},
};

use crate::{
    layers,
    settings::{Settings, VOCABULARY, WIDTH},
    table::{Part, Recipe},
};

pub(crate) const EMBEDDING: &str = "token_embd.weight";
pub(crate) const HEAD: &str = "output.weight";
/// In a name, it stands for an expert's number.
pub(crate) const EXPERT: &str = "{}";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Transformers,
    Gguf,
}

/// One tensor of a model, as both sides have it.
pub(crate) struct Place<'a> {
    layer: Option<usize>,
    /// Its name in a GGUF, after that of its layer.
    pub(crate) gguf: &'a str,
    /// The same in transformers.
    transformers: &'a str,
    /// Its shape in transformers, with any experts stacked.
    pub(crate) shape: Vec<usize>,
    pub(crate) gguf_shape: Vec<usize>,
    pub(crate) dealt: Option<DealtHeads>,
}

/// Heads at the end of an axis, which llama.cpp deals to their groups in turn.
#[derive(Clone, Copy)]
pub(crate) struct DealtHeads {
    pub(crate) axis: usize,
    /// The length of all the heads together.
    pub(crate) len: usize,
    pub(crate) groups: usize,
    pub(crate) per_group: usize,
}

impl<'a> Place<'a> {
    /// Every one, layer by layer.
    pub(crate) fn all(settings: &Settings<'a>, has_head: bool) -> Result<Vec<Self>> {
        let (vocabulary, width) = (settings.count(VOCABULARY)?, settings.count(WIDTH)?);
        let outer = |gguf, transformers, shape: &[usize]| Self {
            layer: None,
            gguf,
            transformers,
            shape: shape.into(),
            gguf_shape: shape.into(),
            dealt: None,
        };
        let mut places = vec![outer(EMBEDDING, "embed_tokens.weight", &[vocabulary, width])];
        for (layer, layer_type) in layers::types(settings)?.into_iter().enumerate() {
            for part in settings.parts().filter(|part| part.not_in.as_deref() != Some(layer_type)) {
                for (gguf, entry) in &part.tensors {
                    places.push(Self::in_layer(settings, part, layer, gguf, entry)?);
                }
            }
        }
        places.push(outer("output_norm.weight", "norm.weight", &[width]));
        if has_head {
            places.push(outer(HEAD, "lm_head.weight", &[vocabulary, width]));
        }
        Ok(places)
    }

    fn in_layer(
        settings: &Settings<'_>,
        part: &Part,
        layer: usize,
        gguf: &'a str,
        entry: &'a [String],
    ) -> Result<Self> {
        let [transformers, axes @ ..] = entry else {
            return Err(invalid!("the table of architectures has no name for `{gguf}`"));
        };
        let mut place =
            Self { layer: Some(layer), gguf, transformers, shape: Vec::new(), gguf_shape: Vec::new(), dealt: None };
        for formula in axes {
            let len = settings.evaluate(formula)?;
            let last_term = formula.rsplit(" + ").next().unwrap_or(formula);
            if let Some(keys) = part.round_robin.as_ref().filter(|keys| last_term.starts_with(&keys.heads)) {
                let (heads, groups) = (settings.count(&keys.heads)?, settings.count(&keys.groups)?);
                if !heads.is_multiple_of(groups) {
                    return Err(invalid!("its `{}` is not a multiple of its `{}`", keys.heads, keys.groups));
                }
                let (axis, len) = (place.shape.len(), settings.evaluate(last_term)?);
                place.dealt = Some(DealtHeads { axis, len, groups, per_group: heads / groups });
            }
            place.shape.push(len);
            if formula != "1" {
                place.gguf_shape.push(len);
            }
        }
        Ok(place)
    }

    pub(crate) fn name(&self, side: Side) -> String {
        self.beside(side, if side == Side::Gguf { self.gguf } else { self.transformers })
    }

    /// How many tensors it is on that side.
    pub(crate) fn count_on(&self, side: Side) -> usize {
        self.shape.first().copied().filter(|_| self.name(side).contains(EXPERT)).unwrap_or(1)
    }

    /// The whole name of a tensor in the same layer.
    fn beside(&self, side: Side, name: &str) -> String {
        match (side, self.layer) {
            (Side::Gguf, Some(layer)) => format!("blk.{layer}.{name}"),
            (Side::Transformers, Some(layer)) => format!("model.layers.{layer}.{name}"),
            (Side::Transformers, None) if self.gguf != HEAD => format!("model.{name}"),
            (_, None) => name.into(),
        }
    }

    fn shape_on(&self, side: Side) -> &[usize] {
        if side == Side::Gguf { &self.gguf_shape } else { &self.shape }
    }
}

/// A checkpoint's tensors, and which of them have found a place.
pub(crate) struct Pool<'a> {
    side: Side,
    tensors: &'a [Tensor],
    by_name: HashMap<&'a str, &'a Tensor>,
    taken: HashSet<&'a str>,
}

/// A model may have been saved without its head, or inside one that also sees.
fn without_wrappers(mut name: &str) -> &str {
    while let Some(rest) = name.strip_prefix("model.").or(name.strip_prefix("language_model.")) {
        name = rest;
    }
    name
}

impl<'a> Pool<'a> {
    pub(crate) fn new(tensors: &'a [Tensor], side: Side) -> Self {
        let by_name = tensors.iter().map(|tensor| (without_wrappers(tensor.name()), tensor)).collect();
        Self { side, tensors, by_name, taken: HashSet::new() }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a Tensor> {
        self.by_name.get(without_wrappers(name)).copied()
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<&'a Tensor> {
        let tensor = self.get(name)?;
        self.taken.insert(tensor.name());
        Some(tensor)
    }

    /// The tensor for each of `places`, in the shape that it has on this side.
    pub(crate) fn fill(&mut self, places: &[Place<'_>], recipe: &Recipe<'_>) -> Result<Vec<Tensor>> {
        let layers = places.chunk_by(|first, second| first.layer == second.layer);
        let with_layers = layers.flat_map(|layer| layer.iter().map(move |place| (place, layer)));
        with_layers.map(|(place, layer)| self.find(place, layer, recipe)).collect()
    }

    fn find(&mut self, place: &Place<'_>, layer: &[Place<'_>], recipe: &Recipe<'_>) -> Result<Tensor> {
        let (name, shape) = (place.name(self.side), place.shape_on(self.side));
        if self.get(&name.replace(EXPERT, "0")).is_none() {
            for (fused, parts) in recipe.fused.iter().filter(|(_, parts)| parts.iter().any(|part| part == place.gguf)) {
                let fused = place.beside(self.side, fused);
                let parts: Option<Vec<_>> =
                    parts.iter().map(|part| layer.iter().find(|one| one.gguf == part)).collect();
                if let Some(parts) = parts.filter(|_| self.get(&fused).is_some()) {
                    return self.cut_from(&fused, &parts, place);
                }
            }
        }
        match shape {
            [experts, each @ ..] if name.contains(EXPERT) => {
                let lifted = |expert: usize| {
                    self.require(&name.replace(EXPERT, &expert.to_string()), each)?
                        .reshape([&[1], each].concat().into())
                };
                Tensor::join(&(0..*experts).map(lifted).collect::<Result<Vec<_>>>()?, 0)
            }
            _ => self.require(&name, shape),
        }
    }

    /// The rows of `place` in a tensor that has those of all `parts`.
    fn cut_from(&mut self, fused: &str, parts: &[&Place<'_>], place: &Place<'_>) -> Result<Tensor> {
        let side = self.side;
        let mut shape = place.shape_on(side).to_vec();
        let axis = shape.len().saturating_sub(2);
        let rows = |part: &&Place<'_>| part.shape_on(side).get(axis).copied().unwrap_or(0);
        let start = parts.iter().take_while(|part| part.gguf != place.gguf).map(rows).fold(0, usize::saturating_add);
        if let Some(len) = shape.get_mut(axis) {
            *len = parts.iter().map(rows).fold(0, usize::saturating_add);
        }
        let part = self.require(fused, &shape)?.slice(axis, start..start + rows(&place))?;
        Ok(Tensor { layout: Layout::default(), ..part })
    }

    fn require(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.take(name).ok_or_else(|| invalid!("it lacks `{name}`, which its config requires"))?;
        tensor.check_readable()?;
        let misfit = if tensor.shape() != shape {
            invalid!("its shape is {:?}, and the model's config requires {shape:?}", tensor.shape())
        } else if !tensor.dtype().is_float() {
            invalid!("it is {}, and a weight must be a float", tensor.dtype())
        } else if tensor.layout.order().known() == Some(Orientation::InOut) {
            invalid!("it is transposed, as [in, out]")
        } else {
            return Ok(tensor.clone());
        };
        Err(misfit.at_tensor(tensor.name()))
    }

    /// Refuses a tensor that has found no place, unless the text that the model makes doesn't depend on it.
    pub(crate) fn check_rest(&self, is_apart: impl Fn(&str) -> bool, warnings: &mut Vec<Warning>) -> Result<()> {
        // Older versions of transformers saved the rotary frequencies, which follow from the settings.
        let is_left = |name: &&str| !self.taken.contains(name) && !name.ends_with(".rotary_emb.inv_freq");
        let left: Vec<&str> = self.tensors.iter().map(Tensor::name).filter(is_left).collect();
        if let Some(stray) = left.iter().find(|name| !is_apart(without_wrappers(name))) {
            let refusal = invalid!("the model that the config describes has no such tensor");
            return Err(refusal.with_remedy(Remedy::Drop).at_tensor(stray));
        }
        if let Some(&first) = left.first() {
            warnings.push(Warning::OnlyTextModel { first: first.into(), count: left.len() });
        }
        Ok(())
    }
}
