//! Finding the layers of known schemes, by their tensors' names and types alone.

use tensorkeep_core::{
    base::{DType, Result},
    tensor::Tensor,
};

use super::{comfy, survey::TORCHAO};
use crate::rules::computed::tensors::Tensors;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Fp8,
    Int8,
    PackedInts,
    Nvfp4,
    /// As compressed-tensors and MLX store it: a matrix like any other.
    Mxfp4,
    /// As gpt-oss stores it: in blocks, and turned.
    Mxfp4Experts,
    Gptq,
    Awq,
    Bitsandbytes4,
    Bitsandbytes8,
    Mlx,
    Quanto,
    Torchao,
    /// One that can't be dequantized, by its name.
    Other(&'static str),
}

impl Scheme {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Fp8 => "FP8",
            Self::Int8 => "int8",
            Self::PackedInts => "compressed-tensors",
            Self::Nvfp4 => "NVFP4",
            Self::Mxfp4 | Self::Mxfp4Experts => "MXFP4",
            Self::Gptq => "GPTQ",
            Self::Awq => "AWQ",
            Self::Bitsandbytes4 => "bitsandbytes 4-bit",
            Self::Bitsandbytes8 => "bitsandbytes int8",
            Self::Mlx => "MLX",
            Self::Quanto => "quanto",
            Self::Torchao => TORCHAO,
            Self::Other(name) => name,
        }
    }

    /// The parts that a layer may have beside its codes and scales. A name that starts with `_` or `.` follows the
    /// layer's stem, and any other is a sibling of the weight.
    fn other_parts(self) -> &'static [&'static str] {
        match self {
            Self::Fp8 | Self::Int8 | Self::PackedInts => &["_zero_point", "_g_idx", "_shape"],
            Self::Nvfp4 => &["_global_scale", "_scale_2"],
            Self::Mxfp4 | Self::Mxfp4Experts | Self::Quanto | Self::Other(_) => &[],
            Self::Torchao => &["_zero_point", "_act_quant_scale", "_act_quant_zero_point"],
            Self::Gptq | Self::Awq => &["qzeros", "g_idx"],
            Self::Bitsandbytes4 => &[".quant_map", ".nested_absmax", ".nested_quant_map", NF4_STATE, FP4_STATE],
            Self::Bitsandbytes8 => &["weight_format"],
            Self::Mlx => &["biases"],
        }
    }
}

pub(super) const NF4_STATE: &str = ".quant_state.bitsandbytes__nf4";
pub(super) const FP4_STATE: &str = ".quant_state.bitsandbytes__fp4";

/// What FP8's scale is called by transformers, DeepSeek, ComfyUI, Mistral and DeepSeek's own code.
const FP8_SCALES: [&str; 5] = ["_scale", "_scale_inv", "scale_weight", "qscale_weight", "scale"];

/// The scales of a layer's activations, which a float layer has no use for.
pub(super) const ACTIVATION_PARTS: [&str; 9] = [
    "activation_scale",
    "input_scale",
    "input_scale_ub",
    "input_global_scale",
    "input_zero_point",
    "output_scale",
    "output_zero_point",
    "scale_input",
    "qscale_act",
];

pub(super) struct Layer<'a> {
    pub(super) scheme: Scheme,
    /// The name that the weight gets.
    pub(super) weight: String,
    pub(super) codes: &'a Tensor,
    /// What the names of most parts start with. It is usually the weight's name.
    stem: String,
    /// The part that holds the scales, which may be missing.
    scales: &'static str,
    /// For another scheme, the tensors that stand beside the codes.
    beside: Vec<&'a Tensor>,
    tensors: &'a Tensors<'a>,
}

impl<'a> Layer<'a> {
    pub(super) fn of_other_scheme(
        name: &'static str,
        codes: &'a Tensor,
        beside: Vec<&'a Tensor>,
        tensors: &'a Tensors<'a>,
    ) -> Self {
        let (weight, stem) = (codes.name().into(), codes.name().into());
        Self { scheme: Scheme::Other(name), weight, codes, stem, scales: "_scale", beside, tensors }
    }

    fn part_name(&self, part: &str) -> String {
        match part.strip_prefix('_') {
            Some(word) if self.stem.ends_with(['.', '_']) => [&self.stem, word].concat(),
            _ if part.starts_with(['_', '.']) => [&self.stem, part].concat(),
            _ => sibling(&self.weight, part),
        }
    }

    pub(super) fn part(&self, part: &str) -> Option<&'a Tensor> {
        self.tensors.get(&self.part_name(part))
    }

    pub(super) fn require(&self, part: &str) -> Result<&'a Tensor> {
        self.tensors.require(&self.part_name(part), self.codes)
    }

    pub(super) fn scales(&self) -> Result<&'a Tensor> {
        self.require(self.scales)
    }

    /// All that the weight replaces, starting with the codes.
    pub(super) fn parts(&self) -> Vec<&'a Tensor> {
        let mut parts = vec![self.codes];
        if let Scheme::Other(_) = self.scheme {
            parts.extend(&self.beside);
            return parts;
        }
        let own = [self.scales, comfy::MARKER].into_iter().chain(self.scheme.other_parts().iter().copied());
        parts.extend(own.filter_map(|part| self.part(part)));
        // Fused experts share a module, so each one's name is in front of its parts'.
        let activation = |part: &str| match leaf(&self.weight) {
            "weight" => self.part(part),
            _ => self.tensors.get(&format!("{}_{part}", self.weight)),
        };
        parts.extend(ACTIVATION_PARTS.into_iter().filter_map(activation));
        parts
    }

    /// The dotted path of the layer that has the weight.
    pub(super) fn path(&self) -> &str {
        parent(&self.weight)
    }
}

pub(super) fn parent(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(path, _)| path)
}

pub(super) fn leaf(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, leaf)| leaf)
}

pub(super) fn sibling(name: &str, other_leaf: &str) -> String {
    [&name[..name.len() - leaf(name).len()], other_leaf].concat()
}

fn part_name(weight: &str, part: &str) -> String {
    if part.starts_with(['_', '.']) { [weight, part].concat() } else { sibling(weight, part) }
}

pub(super) fn is_float8(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() == 8 && dtype != DType::F8E8M0
}

pub(super) fn find<'a>(tensors: &'a Tensors<'a>) -> Vec<Layer<'a>> {
    tensors.all.iter().filter_map(|codes| recognise(codes, tensors)).collect()
}

/// The layer whose codes this tensor is.
fn recognise<'a>(codes: &'a Tensor, tensors: &'a Tensors<'a>) -> Option<Layer<'a>> {
    let (name, dtype) = (codes.name(), codes.dtype());
    let leaf = leaf(name);
    let with_stem = |scheme, weight: &str, stem: &str, scales| {
        Some(Layer { scheme, weight: weight.into(), codes, stem: stem.into(), scales, beside: Vec::new(), tensors })
    };
    let layer = |scheme, weight: &str, scales| with_stem(scheme, weight, weight, scales);
    let part = |weight: &str, part: &str| tensors.get(&part_name(weight, part));
    let has = |part_of_this: &str| part(name, part_of_this).is_some();

    if leaf == "qweight" && dtype == DType::I32 {
        let weight = part_name(name, "weight");
        // GPTQ packs down the inputs, so that its codes keep a column for each output.
        let is_awq = part(name, "scales").is_some_and(|scales| scales.shape().last() != codes.shape().last());
        return layer(if is_awq && !has("g_idx") { Scheme::Awq } else { Scheme::Gptq }, &weight, "scales");
    }
    if leaf == "weight_packed" {
        let weight = part_name(name, "weight");
        let scheme = match dtype {
            DType::I32 => Scheme::PackedInts,
            DType::U8 if part(&weight, "_scale").is_some_and(|scales| !is_float8(scales.dtype())) => Scheme::Mxfp4,
            DType::U8 => Scheme::Nvfp4,
            _ => return None,
        };
        return layer(scheme, &weight, "_scale");
    }
    if let Some(weight) = name.strip_suffix("_blocks")
        && dtype == DType::U8
        && codes.shape().len() > 2
    {
        return layer(Scheme::Mxfp4Experts, weight, "_scales");
    }
    if dtype == DType::I8 || is_float8(dtype) {
        // These are the attributes of a tensor subclass.
        if leaf == "_data" && tensors.get(&sibling(name, "_scale")).is_some() {
            return with_stem(Scheme::Quanto, parent(name), &sibling(name, "_"), "_scale");
        }
        if let Some(stem) = name.strip_suffix("qdata") {
            // In safetensors, `weight.qdata` is `_weight_qdata`.
            let flattened = leaf.strip_prefix('_').and_then(|leaf| leaf.strip_suffix("_qdata"));
            let weight = flattened.map_or_else(|| parent(name).into(), |weight| sibling(name, weight));
            if flattened.is_some() || leaf == "qdata" {
                return with_stem(Scheme::Torchao, &weight, stem, "_scale");
            }
        }
    }
    // ModelOpt's fused experts have no `weight` of their own, but their scales are named as if they had.
    if (dtype == DType::U8 && has("_weight_scale_2")) || (is_float8(dtype) && has("_weight_scale")) {
        let scheme = if dtype == DType::U8 { Scheme::Nvfp4 } else { Scheme::Fp8 };
        return with_stem(scheme, name, &format!("{name}_weight"), "_scale");
    }
    match dtype {
        // Its bytes go by whatever type the model's other weights have.
        _ if leaf == "weight" && [".absmax", NF4_STATE, FP4_STATE].into_iter().any(has) => {
            layer(Scheme::Bitsandbytes4, name, ".absmax")
        }
        DType::I8 if leaf == "weight" && has("SCB") => layer(Scheme::Bitsandbytes8, name, "SCB"),
        DType::I8 if has("_scale") => layer(Scheme::Int8, name, "_scale"),
        DType::U8 if has("_scale_2") => layer(Scheme::Nvfp4, name, "_scale"),
        DType::U32 if leaf == "weight" => {
            let is_mxfp4 = part(name, "scales")?.dtype() == DType::U8;
            layer(if is_mxfp4 { Scheme::Mxfp4 } else { Scheme::Mlx }, name, "scales")
        }
        // NVFP4's scales are FP8 with a scale of their own, but under other names.
        _ if is_float8(dtype) => {
            let fits = |scales: &&str| has(scales) && (scales.starts_with('_') || leaf == "weight");
            layer(Scheme::Fp8, name, FP8_SCALES.into_iter().find(fits)?)
        }
        _ => None,
    }
}
