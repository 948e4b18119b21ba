//! What a model's folder, or the rule itself, says of its quantization.

use std::fmt;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tensorkeep_core::base::{DType, Error, Result, invalid};

use super::keys;
use crate::{model::float_type, rules::computed::tensors::Tensors};

/// ModelOpt's single files keep their settings in the metadata, as JSON.
const METADATA_KEY: &str = "quantization_config";

/// The settings that a rule gives in place of the folder's: what `quantization_config` would hold, `dtype` and
/// `conv1d`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stated(Map<String, Value>);

impl Stated {
    pub(in crate::rules) fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| invalid!("the settings are not a JSON object: {error}"))
    }
}

/// As the call on `Rules` that makes the rule.
impl fmt::Display for Stated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("dequantize()");
        }
        write!(f, "dequantize_with(r#\"{}\"#)?", Value::Object(self.0.clone()))
    }
}

pub(super) struct Settings {
    /// Empty if nothing says how the model is quantized.
    quantization: Map<String, Value>,
    pub(super) are_in_metadata: bool,
    /// The type of the model's other weights.
    pub(super) dtype: Option<DType>,
    /// Whether the model has GPT-2's `Conv1D` layers, if that is known.
    pub(super) conv1d: Option<bool>,
}

impl Settings {
    /// Fails unless every key is known.
    pub(super) fn find(tensors: &Tensors<'_>, stated: &Stated) -> Result<Self> {
        let model = &tensors.checkpoint.model;
        let mut quantization = stated.0.clone();
        let dtype = quantization.remove("dtype").map(|name| float_type(&name)).transpose()?;
        let flag = |value: Value| value.as_bool().ok_or_else(|| invalid!("`conv1d` must be true or false"));
        let conv1d = quantization.remove("conv1d").map(flag).transpose()?;
        if quantization.is_empty()
            && let Some(config) = model.needed_config()?
            && model.is_quantized()
        {
            quantization.clone_from(&config.quantization);
        }
        let in_metadata = tensors.checkpoint.metadata().get(METADATA_KEY);
        if let Some(json) = in_metadata.filter(|_| quantization.is_empty()) {
            quantization =
                serde_json::from_str(json).map_err(|error| invalid!("its `{METADATA_KEY}` can't be read: {error}"))?;
        }
        keys::check_model(&quantization, |key| key.contains('.') || tensors.get(&format!("{key}.weight")).is_some())?;
        let config = model.config();
        Ok(Self {
            quantization,
            are_in_metadata: in_metadata.is_some(),
            dtype: dtype.or_else(|| config?.dtype),
            conv1d: conv1d.or_else(|| config?.conv1d),
        })
    }

    pub(super) fn are_missing(&self) -> bool {
        self.quantization.is_empty()
    }

    pub(super) fn get(&self, key: &str) -> &Value {
        self.quantization.get(key).unwrap_or(&Value::Null)
    }

    pub(super) fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).as_str().is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    /// compressed-tensors' settings for each set of layers.
    fn groups(&self) -> impl Iterator<Item = &Value> {
        self.get("config_groups").as_object().into_iter().flat_map(Map::values)
    }

    /// A setting's value for the whole model, and for each set of layers.
    fn each(&self, key: &str) -> impl Iterator<Item = &Value> {
        [self.get(key)].into_iter().chain(self.groups().map(move |group| &group["weights"][key]))
    }

    /// The positive numbers that a setting has anywhere. A layer's shapes pick its own among them.
    pub(super) fn sizes(&self, key: &str) -> Vec<usize> {
        self.each(key).filter_map(size).collect()
    }

    /// Whether compressed-tensors gave zero points to this layer of integers.
    ///
    /// A set of layers names them by path, by regex, or by a class, which a checkpoint doesn't show.
    pub(super) fn has_zero_points(&self, layer: &str, bits: usize) -> bool {
        let is_alike = |group: &&Value| group["weights"]["num_bits"] == bits && group["weights"]["type"] == "int";
        let is_asymmetric = |group: &Value| group["weights"]["symmetric"] == false;
        let alike: Vec<_> = self.groups().filter(is_alike).collect();
        if !alike.iter().copied().any(is_asymmetric) {
            return false;
        }
        let names_layer = |target: &str| match target.strip_prefix("re:") {
            Some(pattern) => Regex::new(&format!("^(?:{pattern})")).is_ok_and(|regex| regex.is_match(layer)),
            None => target == layer,
        };
        let has_layer = |group: &&Value| {
            group["targets"].as_array().into_iter().flatten().filter_map(Value::as_str).any(names_layer)
        };
        alike.iter().copied().find(has_layer).map_or_else(|| alike.iter().copied().all(is_asymmetric), is_asymmetric)
    }

    /// The rows and columns of the blocks that share a scale.
    pub(super) fn blocks(&self) -> impl Iterator<Item = [usize; 2]> {
        let stated = self.each("weight_block_size").chain(self.each("block_structure"));
        stated.filter_map(|block| Some([size(&block[0])?, size(&block[1])?]))
    }

    /// The error for a layer that can't be read without a setting, of which `example` is a likely value.
    pub(super) fn ask(question: &str, example: &str) -> Error {
        invalid!(
            "neither its tensors nor any settings say {question}; put the model's `config.json` beside it, or give \
             the rule its settings, as in `{{ dequantize = {{ {example} }} }}`"
        )
    }
}

pub(super) fn size(value: &Value) -> Option<usize> {
    usize::try_from(value.as_u64()?).ok().filter(|&size| size > 0)
}
