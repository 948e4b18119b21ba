//! A model's configuration, typed, whichever file it came from.

use alloc::string::String;

use serde_json::{Map, Value as Json};
use tensorkeep_core::base::DType;
#[cfg(feature = "std")]
use tensorkeep_core::base::{Result, invalid};
#[cfg(feature = "std")]
use tensorkeep_formats::Value;

use super::architecture::Architecture;
#[cfg(feature = "std")]
use super::attention::Attention;

#[derive(Default)]
pub(crate) struct Config {
    pub(crate) declared: Declared,
    /// All of a `config.json`. It is null for any other source.
    pub(crate) json: Json,
    /// The class that saved it, such as `LlamaForCausalLM`.
    pub(crate) class: Option<String>,
    /// The head over the vocabulary that this class has, if it has one.
    pub(crate) head: Option<HeadKind>,
    /// Whether the head is the token embedding, if the file or the table of architectures says.
    pub(super) ties_head: Option<bool>,
    /// The type of the weights that are not quantized.
    pub(crate) dtype: Option<DType>,
    /// What `quantization_config` and a quantizer's own files hold. It is empty for a plain model.
    pub(crate) quantization: Map<String, Json>,
    /// Whether it has GPT-2's `Conv1D` layers, if the file says what model it is.
    pub(crate) conv1d: Option<bool>,
    /// Set if its attention is known to be rotary.
    #[cfg(feature = "std")]
    pub(super) attention: Option<Attention>,
    /// Its row in the table.
    pub(crate) architecture: Option<&'static Architecture>,
    /// Set if its fused projections have each head's query, key and value rows together.
    pub(crate) interleaving: Option<Interleaving>,
}

pub(crate) struct Interleaving {
    /// What the fused layers are called.
    pub(crate) layer: &'static str,
    /// The heads of keys and values.
    pub(crate) heads: usize,
    /// How many heads of queries each of those has.
    pub(crate) queries: usize,
}

/// For whom a configuration was written.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Declared {
    /// A `config.json` that names no model. It may be a program's own.
    #[default]
    Nothing,
    /// transformers, timm, and others that follow them.
    Transformers,
    Diffusers,
    Gguf,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HeadKind {
    /// It is `lm_head`, and nothing else shares the embedding.
    Causal,
    /// That of a masked model or an encoder-decoder.
    Other,
}

#[cfg(feature = "std")]
impl Config {
    /// It names the file of weights, if that has no usual name.
    pub(crate) const WEIGHTS_KEY: &str = tensorkeep_formats::folder::WEIGHTS_KEY;

    /// From a `config.json`. A model that also sees or hears keeps what concerns text in `text_config`.
    pub(crate) fn from_json(whole: Json) -> Self {
        let json = &whole;
        let levels = || [json, &json["text_config"]].into_iter();
        let has = |key: &str| json.get(key).is_some();
        let declared = if has("_diffusers_version") {
            Declared::Diffusers
        } else if ["model_type", "architectures", "architecture", "torch_dtype", "_class_name"].into_iter().any(has) {
            Declared::Transformers
        } else {
            Declared::Nothing
        };
        let class = json["architectures"][0].as_str();
        let architecture = json["model_type"].as_str().and_then(Architecture::of_transformers);
        let ties_by_default = architecture.is_some_and(|architecture| architecture.ties_head);
        let dtype =
            levels().flat_map(|level| [&level["dtype"], &level["torch_dtype"]]).find_map(|name| float_type(name).ok());
        let settings = [&json["quantization"]].into_iter().chain(levels().map(|level| &level["quantization_config"]));
        let settings = settings.chain([&json["compression_config"]]);
        let quantization = settings.filter_map(Json::as_object).next().cloned().unwrap_or_default();
        let decoder = json["decoder"]["model_type"].as_str().and_then(Architecture::of_transformers);
        Self {
            declared,
            class: class.map(String::from),
            head: class.and_then(HeadKind::of_class),
            ties_head: json["tie_word_embeddings"].as_bool().or(ties_by_default.then_some(true)),
            dtype,
            quantization,
            conv1d: has("model_type").then(|| architecture.into_iter().chain(decoder).any(|known| known.conv1d)),
            attention: Attention::from_config(json),
            architecture,
            interleaving: architecture.and_then(|known| Interleaving::of(known, json)),
            json: whole,
        }
    }

    /// Whether the table vouches for what its usual names and keys mean. A model with code of its own may mean anything.
    pub(crate) fn is_known(&self) -> bool {
        self.architecture.is_some() && self.json.get("auto_map").is_none()
    }

    /// From a GGUF's metadata.
    pub(super) fn from_gguf(values: &Value) -> Self {
        // llama.cpp falls back on the embedding in every architecture that may leave the output out, and stores the
        // output of any other.
        Self {
            declared: Declared::Gguf,
            ties_head: Some(true),
            attention: Attention::from_gguf(values),
            architecture: gguf_architecture(values).and_then(Architecture::of_gguf),
            ..Self::default()
        }
    }
}

#[cfg(feature = "std")]
impl Interleaving {
    fn of(architecture: &'static Architecture, json: &Json) -> Option<Self> {
        let (heads, key_heads) = head_counts(json, Some(architecture))?;
        Some(Self {
            layer: architecture.interleaved.as_deref()?,
            heads: key_heads,
            queries: heads.checked_div(key_heads)?,
        })
    }
}

/// The heads of queries, and those of keys and values.
#[cfg(feature = "std")]
pub(super) fn head_counts(config: &Json, architecture: Option<&Architecture>) -> Option<(usize, usize)> {
    let number = |key: &str| usize::try_from(config[key].as_u64()?).ok();
    let heads = number("num_attention_heads").or(number("n_head"))?;
    // Falcon has a number for its keys that only its later decoder goes by.
    let key_heads = match (config["new_decoder_architecture"].as_bool(), config["multi_query"].as_bool()) {
        (Some(true), _) => number("num_kv_heads"),
        (_, Some(true)) => Some(1),
        _ if architecture.is_some_and(|known| known.interleaved.is_some()) => None,
        _ => number("num_key_value_heads"),
    };
    Some((heads, key_heads.unwrap_or(heads)))
}

#[cfg(feature = "std")]
pub(super) fn gguf_architecture(values: &Value) -> Option<&str> {
    if let Value::Text(name) = values.get("general.architecture")? { Some(name) } else { None }
}

#[cfg(feature = "std")]
impl HeadKind {
    fn of_class(class: &str) -> Option<Self> {
        let ends_in = |ends: &[&str]| ends.iter().any(|end| class.ends_with(end));
        if ends_in(&["ForCausalLM", "LMHeadModel"]) {
            Some(Self::Causal)
        } else if ends_in(&["LM", "ForConditionalGeneration", "ForPreTraining"]) {
            Some(Self::Other)
        } else {
            None
        }
    }
}

/// A type to compute with, as PyTorch names it.
#[cfg(feature = "std")]
pub(crate) fn float_type(name: &Json) -> Result<DType> {
    match name.as_str().and_then(|name| name.parse().ok()) {
        Some(dtype @ (DType::BF16 | DType::F16 | DType::F32)) => Ok(dtype),
        _ => Err(invalid!("weights can be dequantized to bfloat16, float16 or float32, and not to {name}")),
    }
}
