//! A model's settings under transformers' names, from a `config.json` or from a GGUF, and what a GGUF gets of them.

use serde_json::{Map, Value as Json, json};
use tensorkeep_core::base::{Error, Result, Warning, invalid, unsupported};

use crate::{
    layers,
    metadata::{Entries, Metadata, lacks},
    table::{Part, Recipe},
};

pub(crate) const WIDTH: &str = "hidden_size";
pub(crate) const HEADS: &str = "num_attention_heads";
pub(crate) const KEY_HEADS: &str = "num_key_value_heads";
pub(crate) const HEAD_SIZE: &str = "head_dim";
pub(crate) const LAYERS: &str = "num_hidden_layers";
pub(crate) const CONTEXT: &str = "max_position_embeddings";
pub(crate) const VOCABULARY: &str = "vocab_size";
const QUERY_SCALAR: &str = "query_pre_attn_scalar";
/// transformers takes either for the other.
pub(crate) const EXPERTS: [&str; 2] = ["num_experts", "num_local_experts"];

pub(crate) struct Settings<'a> {
    pub(crate) recipe: &'a Recipe<'a>,
    pub(crate) values: Map<String, Json>,
}

impl<'a> Settings<'a> {
    pub(crate) fn from_config(recipe: &'a Recipe<'a>, config: &Json) -> Result<Self> {
        let mut values = recipe.row.defaults.clone();
        for level in [config, &config["text_config"]].into_iter().filter_map(Json::as_object) {
            let stated = level.iter().filter(|(key, value)| !value.is_null() || !key.ends_with("_token_id"));
            values.extend(stated.map(|(key, value)| (key.clone(), value.clone())));
        }
        let mut settings = Self { recipe, values };
        if let Some(count) = EXPERTS.iter().find_map(|key| settings.get(key)).cloned() {
            EXPERTS.iter().for_each(|key| settings.set(key, count.clone()));
        }
        settings.derive_heads()?;
        Ok(settings)
    }

    /// `has_tensor` says whether the first layer has a tensor.
    pub(crate) fn from_gguf(
        recipe: &'a Recipe<'a>,
        entries: Entries<'_>,
        vocabulary: usize,
        has_tensor: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        if entries.own("attention.causal")? == Some(false) {
            return Err(unsupported!("its attention is not causal, as that of `{}` is", recipe.row.class));
        }
        let mut settings = Self { recipe, values: Map::new() };
        for part in &recipe.parts {
            settings.read(part, entries)?;
            if let Some(switch) = &part.when
                && part.tensors.keys().any(|name| has_tensor(name))
            {
                settings.set(switch, true);
            }
        }
        settings.set(VOCABULARY, vocabulary);
        // The layers that predict further tokens come last.
        let drafting = entries.own("nextn_predict_layers")?.unwrap_or(0);
        settings.set(LAYERS, settings.count(LAYERS)?.saturating_sub(drafting));
        settings.derive_heads()?;
        if let Some(scalar) = settings.built_in_query_scalar()? {
            settings.set(QUERY_SCALAR, scalar);
        }
        for (key, value) in recipe.row.fixed.iter().filter(|(_, value)| **value != false) {
            settings.set(key, value.clone());
        }
        Ok(settings)
    }

    fn read(&mut self, part: &Part, entries: Entries<'_>) -> Result<()> {
        let counts = part.counts.iter().map(|(key, formula)| (key, formula, true));
        for (key, formula, is_count) in counts.chain(part.numbers.iter().map(|(key, name)| (key, name, false))) {
            let value = if is_count { json!(entries.own::<u32>(key)?) } else { json!(entries.own_number(key)?) };
            for name in formula.split(" = ").filter(|name| !name.contains(' ')) {
                if !value.is_null() && value != 0.0 {
                    self.set(name, value.clone());
                } else if part.when.is_none() && ![KEY_HEADS, HEAD_SIZE, VOCABULARY].contains(&name) {
                    let default = self.recipe.row.defaults.get(name);
                    self.set(name, default.ok_or_else(|| lacks(&format!("{}.{key}", entries.architecture)))?.clone());
                }
            }
        }
        Ok(())
    }

    fn derive_heads(&mut self) -> Result<()> {
        if self.get(KEY_HEADS).is_none() {
            self.set(KEY_HEADS, self.count(HEADS)?);
        }
        if self.get(HEAD_SIZE).is_none() {
            self.set(HEAD_SIZE, self.count(WIDTH)? / self.count(HEADS)?);
        }
        Ok(())
    }

    /// Adds all but the rotary settings to `metadata`, and refuses those with which llama.cpp would compute otherwise.
    pub(crate) fn write(&mut self, metadata: &mut Metadata, warnings: &mut Vec<Warning>) -> Result<()> {
        layers::write(self, metadata, warnings)?;
        for part in self.parts() {
            for (key, formula) in &part.counts {
                metadata.put_count(key, self.evaluate(formula)?)?;
            }
            for (key, name) in &part.numbers {
                metadata.put_number(key, self.number(name)?);
            }
        }
        Ok(())
    }

    pub(crate) fn check_runs_alike(&self) -> Result<()> {
        let row = self.recipe.row;
        for (key, fixed) in &row.fixed {
            if let Some(value) = self.get(key).filter(|value| *value != fixed) {
                return Err(self.cannot_run(format_args!("`{key}` set to {value}")));
            }
        }
        if row.derives_head_size && self.count(HEADS)?.checked_mul(self.count(HEAD_SIZE)?) != Some(self.count(WIDTH)?) {
            return Err(
                self.cannot_run(format_args!("a `{HEAD_SIZE}` other than its hidden size divided by its heads"))
            );
        }
        Ok(())
    }

    pub(crate) fn cannot_run(&self, with: impl std::fmt::Display) -> Error {
        unsupported!("llama.cpp can't run a `{}` model with {with}", self.recipe.architecture)
    }

    /// The parts that this model has.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &'a Part> {
        let is_on = |switch: &String| self.get(switch).is_some_and(|value| *value != false);
        self.recipe.parts.iter().copied().filter(move |part| part.when.as_ref().is_none_or(is_on))
    }

    /// What the queries must be multiplied by, for llama.cpp's attention scores to be the model's.
    pub(crate) fn query_factor(&self) -> Result<f64> {
        match self.built_in_query_scalar()? {
            Some(built_in) => Ok((built_in as f64 / self.number(QUERY_SCALAR)?).sqrt()),
            None => Ok(1.0),
        }
    }

    fn built_in_query_scalar(&self) -> Result<Option<usize>> {
        let Some(scale) = &self.recipe.row.query_scale else { return Ok(None) };
        if self.count(LAYERS)? == scale.by_width_at {
            return Ok(Some(self.count(WIDTH)? / self.count(HEADS)?));
        }
        self.count(HEAD_SIZE).map(Some)
    }

    /// A null counts as absent.
    pub(crate) fn get(&self, key: &str) -> Option<&Json> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Into<Json>) {
        self.values.insert(key.into(), value.into());
    }

    pub(crate) fn count(&self, key: &str) -> Result<usize> {
        count(key, self.get(key))
    }

    pub(crate) fn number(&self, key: &str) -> Result<f64> {
        number(key, self.get(key))
    }

    /// A sum of products of counts, such as `2 * a * b + c`. `a = b` is either, and they must be equal.
    pub(crate) fn evaluate(&self, formula: &str) -> Result<usize> {
        if let Some((first, second)) = formula.split_once(" = ") {
            let value = self.count(first)?;
            if value != self.count(second)? {
                return Err(self.cannot_run(format_args!("a `{first}` other than its `{second}`")));
            }
            return Ok(value);
        }
        let mut sum = 0usize;
        for term in formula.split(" + ") {
            let mut product = 1usize;
            for factor in term.split(" * ") {
                product = product.saturating_mul(factor.parse().or_else(|_| self.count(factor))?);
            }
            sum = sum.saturating_add(product);
        }
        Ok(sum)
    }
}

pub(crate) fn count(key: &str, value: Option<&Json>) -> Result<usize> {
    let number = number(key, value)?;
    if number.fract() != 0.0 || number > f64::from(u32::MAX) {
        return Err(invalid!("its `{key}` is {number}, and must be a 32-bit integer"));
    }
    Ok(number as usize)
}

pub(crate) fn number(key: &str, value: Option<&Json>) -> Result<f64> {
    let value = value.ok_or_else(|| invalid!("its configuration lacks `{key}`"))?;
    let number = value.as_f64().filter(|&number| number > 0.0 && (number as f32).is_normal());
    number.ok_or_else(|| invalid!("its `{key}` is {value}, and must be a positive number"))
}
