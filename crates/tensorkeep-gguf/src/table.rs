//! The section `to_gguf` of the table of architectures. docs/fitting.md explains its keys.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Map, Value as Json};
use tensorkeep_core::base::{Result, invalid, unsupported};

use crate::{forms::Meanings, metadata::Entries};

/// The tables of architectures, as far as a conversion needs them.
pub struct Tables<'a> {
    /// The first that has a name holds.
    pub sections: Vec<&'a Table>,
    /// What the rows for a `model_type` and a `general.architecture` say.
    pub meanings: fn(&str, &str) -> Result<Meanings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    /// By `model_type`.
    models: BTreeMap<String, Row>,
    parts: BTreeMap<String, Part>,
    /// The other names, on either side, under which a layer's tensors may be stored end to end.
    fused: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Row {
    architecture: String,
    pub(crate) class: String,
    /// The `model_type` of the model that also sees, in whose `text_config` this one may be.
    within: Option<String>,
    parts: Vec<String>,
    /// What transformers takes for the settings that published configurations leave out.
    pub(crate) defaults: Map<String, Json>,
    /// The settings for which llama.cpp has one value built in.
    pub(crate) fixed: Map<String, Json>,
    pub(crate) rope_types: Vec<String>,
    pub(crate) has_rope_sections: bool,
    pub(crate) pattern: Option<LayerPattern>,
    /// Whether llama.cpp attends to the whole context, where transformers has a sliding window.
    pub(crate) lacks_window: bool,
    /// Whether llama.cpp needs the heads together to be as wide as the model.
    pub(crate) derives_head_size: bool,
    pub(crate) always_tied: bool,
    pub(crate) query_scale: Option<QueryScale>,
}

/// The last layer of each period has full attention.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LayerPattern {
    /// What `layer_types` calls the other layers.
    pub(crate) others: String,
    /// The period's key in a GGUF.
    pub(crate) key: String,
    /// Its key in a configuration without `layer_types`.
    pub(crate) setting: Option<String>,
}

/// Gemma has a setting for what divides its attention scores, and llama.cpp a rule.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueryScale {
    /// The tensor that makes up for a difference.
    pub(crate) tensor: String,
    /// With this many layers, the rule is the width over the heads, and with any other the size of a head.
    pub(crate) by_width_at: usize,
}

/// Settings and tensors that come together, each by its name in a GGUF.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Part {
    /// The setting without which a model lacks this part.
    pub(crate) when: Option<String>,
    /// The type of the layers that lack it.
    pub(crate) not_in: Option<String>,
    pub(crate) counts: BTreeMap<String, String>,
    pub(crate) numbers: BTreeMap<String, String>,
    /// Each has its name in transformers, and then the length of each axis.
    pub(crate) tensors: BTreeMap<String, Vec<String>>,
    pub(crate) round_robin: Option<RoundRobin>,
}

/// The settings that count heads which transformers keeps group by group, and llama.cpp deals to the groups in turn.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RoundRobin {
    pub(crate) heads: String,
    pub(crate) groups: String,
}

/// All that the tables say of one kind of model.
pub(crate) struct Recipe<'a> {
    pub(crate) model_type: &'a str,
    /// Its `general.architecture`.
    pub(crate) architecture: &'a str,
    pub(crate) meanings: Meanings,
    pub(crate) row: &'a Row,
    pub(crate) parts: Vec<&'a Part>,
    pub(crate) fused: Vec<(&'a String, &'a Vec<String>)>,
}

impl<'a> Recipe<'a> {
    /// For the model of a `config.json`.
    pub(crate) fn for_config(tables: &Tables<'a>, config: &Json) -> Result<Self> {
        let name = config["model_type"].as_str().ok_or_else(|| invalid!("its configuration lacks `model_type`"))?;
        let is_it = |(model_type, row): &(&String, &Row)| *model_type == name || row.within.as_deref() == Some(name);
        let Some((model_type, row)) = rows(tables).find(is_it) else {
            let known = listed(rows(tables).map(|(model_type, row)| row.within.as_ref().unwrap_or(model_type)));
            return Err(unsupported!("the architecture `{name}` can't be written as GGUF; those that can are {known}"));
        };
        Self::new(tables, model_type, row)
    }

    /// For the model that a GGUF's metadata describes.
    pub(crate) fn for_gguf(tables: &Tables<'a>, entries: Entries<'_>) -> Result<Self> {
        let name = entries.architecture;
        let has_experts = entries.own::<u32>("expert_count")?.is_some_and(|count| count > 0);
        // A user's model that shares an architecture with one of ours must not capture every such file.
        let ours_first = tables.sections.iter().rev().flat_map(|table| table.models.keys());
        let in_force = ours_first.filter_map(|model_type| rows(tables).find(|(other, _)| *other == model_type));
        for (model_type, row) in in_force.filter(|(_, row)| row.architecture == name) {
            let recipe = Self::new(tables, model_type, row)?;
            if recipe.parts.iter().any(|part| part.counts.contains_key("expert_count")) == has_experts {
                return Ok(recipe);
            }
        }
        let known = listed(rows(tables).map(|(_, row)| &row.architecture));
        Err(unsupported!(
            "a GGUF of the architecture `{name}` can't be converted as a model, though its tensors can be saved as \
             one file of another format; those that can are {known}"
        ))
    }

    fn new(tables: &Tables<'a>, model_type: &'a str, row: &'a Row) -> Result<Self> {
        let part = |name: &String| {
            let part = tables.sections.iter().find_map(|table| table.parts.get(name));
            part.ok_or_else(|| invalid!("the table of architectures has no part `{name}`, which `{model_type}` needs"))
        };
        let parts = row.parts.iter().map(part).collect::<Result<_>>()?;
        let fused = tables.sections.iter().flat_map(|table| &table.fused).collect();
        let meanings = (tables.meanings)(model_type, &row.architecture)?;
        Ok(Self { model_type, architecture: &row.architecture, meanings, row, parts, fused })
    }
}

fn rows<'a>(tables: &Tables<'a>) -> impl Iterator<Item = (&'a String, &'a Row)> {
    tables.sections.iter().flat_map(|table| &table.models)
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(names.map(String::as_str).collect::<BTreeSet<_>>()).join(", ")
}
