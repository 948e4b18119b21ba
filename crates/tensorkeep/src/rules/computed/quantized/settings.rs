//! What a model's folder, or the rule itself, says of its quantization.

use std::fmt;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    base::{DType, Error, Result, invalid, unsupported},
    checkpoint::Checkpoint,
};

const METHODS: [&str; 8] =
    ["awq", "bitsandbytes", "compressed-tensors", "fbgemm_fp8", "fp8", "gptq", "modelopt", "mxfp4"];

/// For each setting that changes the layout, the values that we read.
const KNOWN_VALUES: [(&str, &[&str]); 5] = [
    ("checkpoint_format", &["gptq", "gptq_v2", "gemm"]),
    (
        "format",
        &[
            "gptq",
            "gptq_v2",
            "gemm",
            "dense",
            "float-quantized",
            "int-quantized",
            "naive-quantized",
            "pack-quantized",
            "mixed-precision",
            "nvfp4-pack-quantized",
            "mxfp4-pack-quantized",
            "mxfp8-quantized",
        ],
    ),
    ("quant_algo", &["fp8", "nvfp4"]),
    ("mode", &["affine", "mxfp4"]),
    ("quant_method", &METHODS),
];

/// The settings that a rule gives in place of the folder's: what `quantization_config` would hold, and `dtype`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stated(Map<String, Value>);

impl Stated {
    pub(in crate::rules) fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| invalid!("the settings are no JSON object: {error}"))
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
    /// The type of the model's other weights.
    pub(super) dtype: Option<DType>,
}

impl Settings {
    pub(super) fn find(checkpoint: &Checkpoint, stated: &Stated) -> Result<Self> {
        let config = checkpoint.side_json("config.json");
        if !stated.0.is_empty() {
            let mut quantization = stated.0.clone();
            let dtype = quantization.remove("dtype").map(|name| float_type(&name)).transpose()?;
            if !quantization.is_empty() {
                let dtype = dtype.or_else(|| model_dtype(config.ok()??.as_ref()));
                return Ok(Self { quantization, dtype });
            }
            return Ok(Self { dtype, ..Self::find(checkpoint, &Stated::default())? });
        }

        let config = config?.unwrap_or_default();
        let in_config =
            [&config["quantization"], &config["quantization_config"], &config["text_config"]["quantization_config"]];
        let mut quantization = in_config.into_iter().find_map(Value::as_object).cloned().unwrap_or_default();
        // GPTQ's own file may be alone in telling its two versions apart.
        if quantization.is_empty() || quantization.get("quant_method").is_some_and(|method| method == "gptq") {
            for name in ["quantize_config.json", "quant_config.json", "hf_quant_config.json"] {
                let Some(file) = checkpoint.side_json(name)? else { continue };
                for (key, value) in file.get("quantization").unwrap_or(&file).as_object().into_iter().flatten() {
                    quantization.entry(key).or_insert_with(|| value.clone());
                }
            }
        }
        Ok(Self { quantization, dtype: model_dtype(&config) })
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

    /// Refuses, by name, a scheme whose tensors could pass for those of one that we know.
    pub(super) fn check_known(&self) -> Result<()> {
        let unknown = |what: &str| unsupported!("the model is quantized with {what}, which can't be dequantized here");
        for (key, known) in KNOWN_VALUES.into_iter().rev() {
            let in_groups = self.groups().map(|group| &group[key]);
            for value in in_groups.chain([self.get(key)]).filter_map(Value::as_str) {
                if !known.iter().any(|known| known.eq_ignore_ascii_case(value)) {
                    return Err(unknown(&format!("the {key} `{value}`")));
                }
            }
        }
        if self.get("is_marlin_format") == true {
            return Err(unknown("Marlin's layout"));
        }
        if self.get("transform_config").as_object().is_some_and(|transforms| !transforms.is_empty()) {
            return Err(unknown("the rotations of a `transform_config`"));
        }
        match self.get("sparsity_config")["format"].as_str() {
            None | Some("dense") => Ok(()),
            Some(format) => Err(unknown(&format!("the sparse format `{format}`"))),
        }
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
            "its tensors don't tell {question}, and no settings do; put the model's `config.json` beside it, or give \
             the rule its settings, as in `{{ dequantize = {{ {example} }} }}`"
        )
    }
}

pub(super) fn size(value: &Value) -> Option<usize> {
    usize::try_from(value.as_u64()?).ok().filter(|&size| size > 0)
}

fn model_dtype(config: &Value) -> Option<DType> {
    let names = [config, &config["text_config"]].into_iter().flat_map(|part| [&part["dtype"], &part["torch_dtype"]]);
    names.filter_map(|name| float_type(name).ok()).next()
}

/// A type to compute with, as PyTorch names it.
pub(super) fn float_type(name: &Value) -> Result<DType> {
    match name.as_str().map(str::to_ascii_lowercase).as_deref() {
        Some("bfloat16" | "bf16") => Ok(DType::BF16),
        Some("float16" | "f16") => Ok(DType::F16),
        Some("float32" | "f32") => Ok(DType::F32),
        _ => Err(invalid!("weights can be dequantized to bfloat16, float16 or float32, and not to {name}")),
    }
}
