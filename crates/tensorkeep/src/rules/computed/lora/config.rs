//! An adapter's `adapter_config.json`.

use std::collections::BTreeMap;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use tensorkeep_core::base::{Error, Result, invalid, unsupported};
use tensorkeep_formats::Ordered;

use crate::{
    checkpoint::Checkpoint,
    model::{library_files::ADAPTER_CONFIG, side_files::parse},
};

/// Settings with which an adapter is more than a sum of products.
const UNMERGED: [(&str, &str); 9] = [
    ("target_parameters", "an adapter of single parameters"),
    ("trainable_token_indices", "an adapter with trainable tokens"),
    ("layer_replication", "an adapter that repeats layers"),
    ("alora_invocation_tokens", "aLoRA"),
    ("use_qalora", "QALoRA"),
    ("arrow_config", "Arrow"),
    ("use_bdlora", "BD-LoRA"),
    ("kasa_config", "KaSA"),
    ("monteclora_config", "MonteCLoRA"),
];

/// The ways to start an adapter that leave the base as it was. The others, such as PiSSA, take a part out of it.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

#[derive(Deserialize)]
struct File {
    r: f64,
    lora_alpha: f64,
    use_rslora: Option<bool>,
    fan_in_fan_out: Option<bool>,
    rank_pattern: Option<Ordered<f64>>,
    alpha_pattern: Option<Ordered<f64>>,
    modules_to_save: Option<Vec<String>>,
}

pub(super) struct Config {
    rank: ByLayer,
    alpha: ByLayer,
    is_rank_stabilized: bool,
    /// Whether the base stores linear weights as `[in, out]`. It is one flag, even for a model that has both kinds.
    pub(super) fan_in_fan_out: bool,
    /// The ends of the paths of layers that the adapter holds whole.
    whole_layers: Vec<String>,
}

/// A number with exceptions, of which the first that matches a layer's path counts.
struct ByLayer {
    usual: f64,
    exceptions: Vec<(Regex, f64)>,
}

impl ByLayer {
    fn new(usual: f64, exceptions: Option<Ordered<f64>>) -> Result<Self> {
        let compile = |(pattern, value): (String, f64)| match Regex::new(&format!(r"^(.*\.)?({pattern})$")) {
            Ok(regex) => Ok((regex, value)),
            Err(_) => {
                Err(unsupported!("the pattern `{pattern}` in `{ADAPTER_CONFIG}` is no regex that can be run here"))
            }
        };
        Ok(Self {
            usual,
            exceptions: exceptions.unwrap_or_default().0.into_iter().map(compile).collect::<Result<_>>()?,
        })
    }

    fn of(&self, layer: &str) -> f64 {
        self.exceptions.iter().find(|(regex, _)| regex.is_match(layer)).map_or(self.usual, |&(_, value)| value)
    }
}

impl Config {
    pub(super) fn of(adapter: &Checkpoint) -> Result<Self> {
        let missing =
            || invalid!("a PEFT adapter needs its `{ADAPTER_CONFIG}` beside it, which gives the scale of its weights");
        let json = adapter.model.adapter_config()?.ok_or_else(missing)?;
        let in_file = |error: Error| invalid!("`{ADAPTER_CONFIG}`: {}", error.kind());
        check_kind(&parse(json).map_err(in_file)?)?;
        let file: File = parse(json).map_err(in_file)?;
        Ok(Self {
            rank: ByLayer::new(file.r, file.rank_pattern)?,
            alpha: ByLayer::new(file.lora_alpha, file.alpha_pattern)?,
            is_rank_stabilized: file.use_rslora == Some(true),
            fan_in_fan_out: file.fan_in_fan_out == Some(true),
            whole_layers: file.modules_to_save.unwrap_or_default(),
        })
    }

    /// What the product of a layer's factors, which have this rank, is multiplied by.
    pub(super) fn scale(&self, layer: &str, rank: usize) -> Result<f64> {
        let stated = self.rank.of(layer);
        if stated != rank as f64 || rank == 0 {
            return Err(invalid!("its rank is {rank}, but `{ADAPTER_CONFIG}` says {stated}"));
        }
        Ok(self.alpha.of(layer) / if self.is_rank_stabilized { stated.sqrt() } else { stated })
    }

    /// Whether the adapter has its own copy of the layer that this tensor is in.
    pub(super) fn holds_whole(&self, tensor: &str) -> bool {
        self.whole_layers.iter().any(|layer| format!(".{tensor}").contains(&format!(".{layer}.")))
    }
}

fn check_kind(settings: &BTreeMap<String, Value>) -> Result<()> {
    let text = |key: &str| settings.get(key).and_then(Value::as_str);
    if let Some(kind) = text("peft_type").filter(|&kind| kind != "LORA") {
        return Err(unsupported!("this adapter is of PEFT's kind {kind}, and only LORA can be merged here"));
    }
    if let Some(start) =
        text("init_lora_weights").filter(|start| !PLAIN_STARTS.contains(&start.to_lowercase().as_str()))
    {
        return Err(unsupported!(
            "this adapter started as `{start}`, which changes the base too; have PEFT save it as plain LoRA, with \
             `path_initial_model_for_weight_conversion`"
        ));
    }
    for (key, kind) in UNMERGED {
        let is_set = match settings.get(key) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::Array(items)) => !items.is_empty(),
            Some(_) => true,
        };
        if is_set {
            return Err(unsupported!("{kind} (`{key}`) can't be merged here"));
        }
    }
    Ok(())
}
