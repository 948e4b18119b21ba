//! An adapter's settings: PEFT's `adapter_config.json`, diffusers' copy of it in the metadata, and MLX's own.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tensorkeep_core::base::{Result, invalid, unsupported};

use super::patterns::ByLayer;
use crate::Ordered;

const MERGED_KINDS: [&str; 3] = ["LORA", "LOHA", "LOKR"];

/// Settings with which an adapter is more than a change to each weight.
const UNMERGED: [(&str, &str); 8] = [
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
const PLAIN_STARTS: [&str; 4] = ["gaussian", "eva", "orthogonal", "mica"];

/// The tasks whose head takes the place of the one over the vocabulary.
const LABELLING_TASKS: [&str; 3] = ["SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS"];

/// What an adapter's files say, beside its tensors.
#[derive(Default)]
pub(super) struct Settings {
    /// For each part of a pipeline, by the prefix of its names. An adapter of one model has just the empty prefix.
    pub(super) peft: BTreeMap<String, Config>,
    pub(super) mlx_scale: Option<f64>,
}

impl Settings {
    pub(super) fn from_file(json: &[u8]) -> Result<Self> {
        let settings: Map<String, Value> = parse(json)?;
        if settings.get("fine_tune_type").is_some_and(|kind| kind == "full") {
            return Err(unsupported!("this is MLX's full fine-tune, which holds the model's own weights"));
        }
        Ok(match settings.get("lora_parameters") {
            Some(mlx) => Self { mlx_scale: mlx["scale"].as_f64(), ..Self::default() },
            None => Self { peft: [(String::new(), Config::parse(json)?)].into(), mlx_scale: None },
        })
    }

    /// A pipeline's keys start with their component, as in `unet.r`.
    pub(super) fn from_metadata(json: &str) -> Result<Self> {
        let mut components: BTreeMap<String, Map<String, Value>> = BTreeMap::new();
        for (key, value) in parse::<Map<String, Value>>(json.as_bytes())? {
            let (component, key) = key.split_at(key.find('.').map_or(0, |dot| dot + 1));
            components.entry(component.into()).or_default().insert(key.into(), value);
        }
        let config = |(component, settings)| Ok((component, Config::parse(Value::Object(settings).to_string())?));
        Ok(Self { peft: components.into_iter().map(config).collect::<Result<_>>()?, mlx_scale: None })
    }
}

#[derive(Deserialize)]
struct File {
    r: f64,
    #[serde(alias = "alpha")]
    lora_alpha: f64,
    rank_pattern: Option<Ordered<f64>>,
    alpha_pattern: Option<Ordered<f64>>,
    modules_to_save: Option<Vec<String>>,
    target_parameters: Option<Vec<String>>,
}

/// PEFT's settings.
#[derive(Clone)]
pub struct Config {
    pub(super) json: Map<String, Value>,
    rank: ByLayer,
    alpha: ByLayer,
    /// The ends of the paths of layers that the adapter holds whole.
    copied_layers: Vec<String>,
    /// The ends of the names of parameters that are adapted on their own, and not as a layer's weight.
    parameters: Vec<String>,
}

impl Config {
    fn parse(text: impl AsRef<[u8]>) -> Result<Self> {
        let json = parse(text.as_ref())?;
        check_kind(&json)?;
        let file: File = parse(text.as_ref())?;
        Ok(Self {
            json,
            rank: ByLayer::new(file.r, file.rank_pattern.unwrap_or_default().0)?,
            alpha: ByLayer::new(file.lora_alpha, file.alpha_pattern.unwrap_or_default().0)?,
            copied_layers: file.modules_to_save.unwrap_or_default(),
            parameters: file.target_parameters.unwrap_or_default(),
        })
    }

    pub(super) fn rank(&self, layer: &str) -> f64 {
        self.rank.of(layer)
    }

    /// What a layer's update is multiplied by.
    pub(super) fn scale(&self, layer: &str) -> f64 {
        let rank = self.rank(layer);
        self.alpha.of(layer) / if self.is_set("use_rslora") { rank.sqrt() } else { rank }
    }

    /// Whether the adapter has its own copy of the layer that this tensor is in.
    pub fn copies(&self, tensor: &str) -> bool {
        self.copied_layers.iter().any(|layer| tensor.contains(&format!("{layer}.")))
    }

    /// The parameters of `module` that are adapted on their own, in the order of their names.
    pub(super) fn parameters_of(&self, module: &str) -> Vec<&str> {
        let (module, has_experts) = (format!(".{module}"), module.ends_with("experts"));
        let own = self.parameters.iter().filter_map(|target| match target.rsplit_once('.') {
            Some((end, parameter)) => module.strip_suffix(end)?.ends_with('.').then_some(parameter),
            None => has_experts.then_some(target),
        });
        let mut own: Vec<&str> = own.collect();
        own.sort_unstable();
        own.dedup();
        own
    }

    /// Whether the base stores linear weights as `[in, out]`. It is one flag, even for a model that has both kinds.
    pub fn fan_in_fan_out(&self) -> bool {
        self.is_set("fan_in_fan_out")
    }

    /// Whether it was trained to give labels, and not tokens.
    pub fn gives_labels(&self) -> bool {
        self.json.get("task_type").and_then(Value::as_str).is_some_and(|task| LABELLING_TASKS.contains(&task))
    }

    /// Whether its PEFT took an expert's `[out, in]` for `[in, out]`. That was mended in the course of version 0.19.
    pub fn transposes_experts(&self) -> Option<bool> {
        let mut numbers = self.json.get("peft_version")?.as_str()?.split('.').map(str::parse::<u32>);
        let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        (version != (0, 19)).then_some(version < (0, 19))
    }

    fn is_set(&self, key: &str) -> bool {
        self.json.get(key).is_some_and(is_set)
    }
}

fn is_set(setting: &Value) -> bool {
    match setting {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| invalid!("the adapter's config is invalid: {error}"))
}

fn check_kind(settings: &Map<String, Value>) -> Result<()> {
    let text = |key: &str| settings.get(key).and_then(Value::as_str);
    if let Some(kind) = text("peft_type").filter(|kind| !MERGED_KINDS.contains(kind)) {
        return Err(unsupported!("this adapter's `peft_type` is {kind}, and only LORA, LOHA and LOKR are supported"));
    }
    if let Some(start) =
        text("init_lora_weights").filter(|start| !PLAIN_STARTS.contains(&start.to_lowercase().as_str()))
    {
        return Err(unsupported!(
            "this adapter was initialized with `{start}`, which also changes the base; have PEFT save it as plain \
             LoRA, with `path_initial_model_for_weight_conversion`"
        ));
    }
    match UNMERGED.iter().find(|(key, _)| settings.get(*key).is_some_and(is_set)) {
        Some((key, kind)) => Err(unsupported!("{kind} (`{key}`) can't be merged")),
        None => Ok(()),
    }
}
