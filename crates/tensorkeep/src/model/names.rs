//! Telling the names that transformers and diffusers load from those that other programs give the same weights.

use tensorkeep_core::tensor::Tensor;

use super::Config;

/// The modules that `torch.compile`, DDP, FSDP, activation checkpointing and PEFT put around a model or a layer.
pub(crate) const WRAPPERS: [&str; 5] =
    ["_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "base_layer"];

pub(crate) fn wrapper_in(name: &str) -> Option<&str> {
    // A model may have a `module` of its own further in.
    let is_wrapper = |&(depth, part): &(usize, &str)| WRAPPERS.contains(&part) && (depth == 0 || part != "module");
    name.split('.').enumerate().find(is_wrapper).map(|(_, part)| part)
}

/// A tensor whose name shows that they are another framework's, and whose.
pub(crate) fn foreign<'a>(tensors: &'a [Tensor], config: &Config) -> Option<(&'a Tensor, &'static str)> {
    let has_weights = tensors.iter().any(|tensor| tensor.name().ends_with(".weight"));
    let whose = |name: &str| match name.rsplit(['.', '/']).next().unwrap_or_default() {
        "kernel" if !has_weights => Some("Flax's"),
        "kernel:0" => Some("TensorFlow's"),
        _ if !has_weights && name.contains("vars.") => Some("Keras's"),
        _ if name.starts_with("onnx::") => Some("ONNX's"),
        _ if name == "token_embd.weight" => Some("llama.cpp's"),
        // transformers itself reads these for some of Mistral's later models.
        _ if name == "layers.0.attention.wq.weight" && config.is_known() => Some("from Meta's or Mistral's code"),
        _ if name.starts_with("optimizer") => Some("an optimizer's"),
        _ if name.starts_with("state_dict.") || name.starts_with("model_state_dict.") => {
            Some("a training checkpoint's")
        }
        _ => None,
    };
    tensors.iter().find_map(|tensor| Some((tensor, whose(tensor.name())?)))
}
