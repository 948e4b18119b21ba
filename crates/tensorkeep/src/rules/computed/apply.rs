//! Running a computing rule on the tensors that earlier rules left.

use hashbrown::HashMap;
use tensorkeep_core::base::Result;

use super::{
    lora::Lora,
    quantized::{self, Stated},
    tensors::{Made, Tensors},
    weight_norm::fold_norms,
};
use crate::{checkpoint::Checkpoint, rules::apply::Item};

/// A rule's work in progress. Each method returns whether the rule matched anything.
pub(in crate::rules) struct Computing<'a> {
    pub(in crate::rules) items: &'a mut Vec<Item>,
    /// The checkpoint that is being made, as yet without its tensors.
    pub(in crate::rules) result: &'a mut Checkpoint,
}

impl Computing<'_> {
    pub(in crate::rules) fn dequantize(&mut self, stated: &Stated) -> Result<bool> {
        let Some(dequantized) = quantized::dequantize(&self.tensors(), stated)? else { return Ok(false) };
        quantized::forget_quantization(self.result);
        self.items.retain(|item| !dequantized.needless.contains(item.tensor.name()));
        self.replace(dequantized.weights);
        Ok(true)
    }

    pub(in crate::rules) fn lora(&mut self, rule: &Lora) -> Result<bool> {
        // The sum can't be stored as codes, and a model that was only partly quantized would fit no settings.
        self.dequantize(&Stated::default())?;
        let merged = rule.merge_into(&self.tensors())?;
        self.result.model.outdated.tied_head |= merged.unties;
        self.items.retain(|item| !merged.dropped.contains(item.tensor.name()));
        // An adapter of a pipeline may have nothing for this component.
        Ok(self.replace(merged.made) || self.result.model.component.is_some())
    }

    pub(in crate::rules) fn weight_norm(&mut self) -> Result<bool> {
        let made = fold_norms(&self.tensors())?;
        Ok(self.replace(made))
    }

    fn tensors(&self) -> Tensors<'_> {
        Tensors::new(self.result, self.items.iter().map(|item| &item.tensor))
    }

    /// Puts each made tensor in the place of those that it replaces.
    fn replace(&mut self, made: Vec<Made>) -> bool {
        let matched = !made.is_empty();
        let place_of: HashMap<_, _> = self.items.iter().map(|item| item.tensor.name.clone()).zip(0..).collect();
        let mut items: Vec<_> = self.items.drain(..).map(Some).collect();
        for Made { tensor, replaces } in made {
            let places: Vec<usize> = replaces.iter().map(|name| place_of[name.as_str()]).collect();
            let replaced = places.iter().filter_map(|&place| items[place].take());
            let sources = replaced.flat_map(|item| item.sources).collect();
            let item = Item { computed_as: Some(tensor.dtype()), tensor, sources, reshaped: false };
            match places.first() {
                Some(&place) if items[place].is_none() => items[place] = Some(item),
                _ => items.push(Some(item)),
            }
        }
        self.items.extend(items.into_iter().flatten());
        matched
    }
}
