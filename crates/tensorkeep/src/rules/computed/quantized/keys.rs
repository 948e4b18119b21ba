//! The keys of a quantizer's settings that are understood, or known to leave the stored weights' meaning alone.
//!
//! A variant of a scheme often has the same tensors, and differs by one key. So any other key is refused.

use serde_json::{Map, Value};
use tensorkeep_core::base::{Error, Result, unsupported};

/// The keys of one object of settings. Lists are words with spaces between.
struct Keys {
    /// Any value will do: it is read where it matters, or tells how codes were chosen or are computed with.
    free: &'static str,
    /// Keys with the values that can be dequantized.
    limited: &'static [(&'static str, &'static str)],
    /// Keys that hold settings of their own.
    nested: &'static [(&'static str, &'static Keys)],
    /// Keys that hold such settings for each set of layers.
    by_layers: &'static [(&'static str, &'static Keys)],
}

const NONE: Keys = Keys { free: "", limited: &[], nested: &[], by_layers: &[] };

const METHODS: &str = "awq bitsandbytes compressed-tensors fbgemm_fp8 fp8 gptq modelopt mxfp4 quanto torchao";
const FORMATS: &str = "gptq gptq_v2 gemm dense float-quantized int-quantized naive-quantized pack-quantized \
    mixed-precision nvfp4-pack-quantized mxfp4-pack-quantized mxfp8-quantized";
const MODELOPT_ALGORITHMS: (&str, &str) =
    ("quant_algo", "fp8 fp8_per_channel_per_token nvfp4 w4a16_nvfp4 mixed_precision");
const MLX_MODES: (&str, &str) = ("mode", "affine mxfp4");

const MODEL: Keys = Keys {
    free: concat!(
        // Sizes, and which layers are quantized.
        "bits w_bit num_bits group_size q_group_size weight_block_size block_structure sym zero_point meta version ",
        "ignore ignored_layers exclude_modules modules_to_convert modules_to_not_convert lm_head ",
        "modules_in_block_to_quantize block_name_to_quantize module_name_preceding_first_block to_quant_block_names ",
        // Activations, and the cache of keys and values.
        "activations activation_scheme activation_scale_ub kv_cache_scheme kv_cache_quant_algo ",
        "kv_cache_quantized_layers kv_cache_schema_version kv_cache_deployment_supported ",
        // Calibration.
        "desc_act act_group_aware static_groups true_sequential damp_percent damp_auto_increment mse dataset ",
        "tokenizer batch_size pad_token_id model_seqlen cache_block_outputs iters lr minmax_lr nsamples seqlen amp ",
        "enable_minmax_tuning enable_quanted_input enable_norm_bias_tuning gradient_accumulate_steps ",
        "low_gpu_mem_usage scale_dtype ",
        // Kernels.
        "backend use_exllama disable_exllama exllama_config use_cuda_fp16 max_input_length do_fuse fuse_max_seq_len ",
        "modules_to_fuse dequantize run_compressed use_optimized_inference ",
        // Provenance.
        "model_name_or_path model_file_base_name producer provider autoround_version quantization_status ",
        "global_compression_ratio ",
        // Each layer of bitsandbytes or torchao describes itself.
        "load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit bnb_4bit_compute_dtype bnb_4bit_quant_storage ",
        "bnb_4bit_quant_type bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight ",
        "llm_int8_skip_modules llm_int8_threshold quant_type quant_type_kwargs include_input_output_embeddings ",
        "untie_embedding_weights",
    ),
    limited: &[
        ("quant_method", METHODS),
        ("method", METHODS),
        ("checkpoint_format", "gptq gptq_v2 gemm"),
        ("format", FORMATS),
        MODELOPT_ALGORITHMS,
        MLX_MODES,
        ("is_marlin_format", "false"),
        ("pack_dtype", "int32"),
        ("data_type", "int"),
        ("fmt", "e4m3 e5m2"),
        ("scale_fmt", "float ue8m0"),
        ("expert_dtype", "fp8"),
        ("weights", "int8 float8"),
        ("weights_dtype", "int8 float8"),
    ],
    nested: &[("sparsity_config", &SPARSITY)],
    by_layers: &[("config_groups", &GROUP), ("dynamic", &GPTQ_LAYERS), ("quantized_layers", &MODELOPT_LAYER)],
};

const GROUP: Keys = Keys {
    free: "targets input_activations output_activations",
    limited: &[("format", FORMATS)],
    nested: &[("weights", &GROUP_WEIGHTS)],
    ..NONE
};
const GROUP_WEIGHTS: Keys = Keys {
    free: "num_bits symmetric group_size block_structure dynamic actorder scale_dtype zp_dtype observer observer_kwargs",
    limited: &[("type", "int float"), ("strategy", "tensor channel group tensor_group block")],
    ..NONE
};
const SPARSITY: Keys = Keys {
    free: "global_sparsity sparsity_structure targets ignore registry_requires_subclass",
    limited: &[("format", "dense")],
    ..NONE
};
const GPTQ_LAYERS: Keys =
    Keys { free: "bits group_size sym desc_act act_group_aware static_groups mse damp_percent", ..NONE };
const MODELOPT_LAYER: Keys = Keys { free: "group_size", limited: &[MODELOPT_ALGORITHMS], ..NONE };
const MLX_LAYER: Keys = Keys { free: "bits group_size", limited: &[MLX_MODES], ..NONE };
const COMFY_LAYER: Keys = Keys {
    free: "full_precision_matrix_mult per_row group_size orig_dtype orig_shape convrot_groupsize",
    limited: &[("format", "fp8 float8_e4m3fn float8_e5m2 mxfp8 nvfp4 int8_tensorwise"), ("convrot", "false")],
    nested: &[("params", &Keys { free: "convrot_groupsize", limited: &[("convrot", "false")], ..NONE })],
    ..NONE
};

/// Checks a `quantization_config`. MLX keeps a layer's settings, or a flag, under a path for which `is_layer` holds.
pub(super) fn check_model(settings: &Map<String, Value>, is_layer: impl Fn(&str) -> bool) -> Result<()> {
    MODEL.check_limited(settings)?;
    let method = settings.get("quant_method").and_then(Value::as_str);
    for (key, value) in settings {
        match (key.as_str(), value) {
            // For compressed-tensors it is the library's release, and for AWQ the layout.
            ("version", Value::String(layout)) if method != Some("compressed-tensors") && !is_among(layout, "gemm") => {
                return Err(unknown_value(key, layout));
            }
            ("backend", Value::String(backend)) if is_among(backend, "llm-awq") => {
                return Err(unknown_value(key, backend));
            }
            (_, Value::Object(own)) if method.is_none() && own.contains_key("bits") => MLX_LAYER.check(key, value)?,
            (_, Value::Bool(_)) if method.is_none() && is_layer(key) => {}
            _ => MODEL.check_entry(key, value)?,
        }
    }
    Ok(())
}

pub(super) fn check_comfy_layer(marker: &Value) -> Result<()> {
    COMFY_LAYER.check("comfy_quant", marker)
}

impl Keys {
    /// Checks `settings`, which stand under `key`.
    fn check(&self, key: &str, settings: &Value) -> Result<()> {
        let settings = settings.as_object().ok_or_else(|| unknown_key(key))?;
        self.check_limited(settings)?;
        settings.iter().try_for_each(|(key, value)| self.check_entry(key, value))
    }

    /// These come first, so that another scheme is refused by its name and not for one of its keys.
    fn check_limited(&self, settings: &Map<String, Value>) -> Result<()> {
        for (key, known) in self.limited {
            let Some(value) = settings.get(*key).filter(|value| !value.is_null()) else { continue };
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            if !is_among(&text, known) {
                return Err(unknown_value(key, &text));
            }
        }
        Ok(())
    }

    fn check_entry(&self, key: &str, value: &Value) -> Result<()> {
        let is_unset = value.is_null() || value.as_object().is_some_and(Map::is_empty);
        if is_unset || is_among(key, self.free) || self.limited.iter().any(|(known, _)| *known == key) {
            return Ok(());
        }
        if let Some((_, keys)) = self.nested.iter().find(|(known, _)| *known == key) {
            return keys.check(key, value);
        }
        match (self.by_layers.iter().find(|(known, _)| *known == key), value) {
            (Some((_, keys)), Value::Object(sets)) => sets.iter().try_for_each(|(name, set)| keys.check(name, set)),
            _ => Err(unknown_key(key)),
        }
    }
}

fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}

fn unknown_value(key: &str, value: &str) -> Error {
    unsupported!("it is quantized with the {key} `{value}`, which can't be dequantized")
}

fn unknown_key(key: &str) -> Error {
    unsupported!(
        "it is quantized with the setting `{key}`, which is unknown and may change what its codes mean; \
         dequantize it with the library that wrote it"
    )
}
