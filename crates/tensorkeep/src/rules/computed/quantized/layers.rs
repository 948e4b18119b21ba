//! Finding quantized layers, by their tensors' names and types alone.

use tensorkeep_core::{
    base::{DType, Result},
    tensor::Tensor,
};

use crate::{checkpoint::Checkpoint, rules::computed::tensors::Tensors};

/// A weight that a checkpoint holds as several tensors: codes, their scales and the like.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuantizedLayer {
    /// The name that [`Rules::dequantize`](crate::Rules::dequantize) gives the weight.
    pub weight: String,
    /// A short name for people, such as `FP8` or `GPTQ`.
    pub scheme: &'static str,
    /// The names of the tensors that it is stored as, starting with the codes.
    pub parts: Vec<String>,
}

impl Checkpoint {
    /// The weights that are stored as codes with scales, and need [`Rules::dequantize`](crate::Rules::dequantize).
    ///
    /// A tensor that its format quantizes, as GGUF does, is not among them: see [`Tensor::encoding`].
    pub fn quantized_layers(&self) -> Vec<QuantizedLayer> {
        let tensors = Tensors::of(self);
        let describe = |layer: Layer<'_>| QuantizedLayer {
            parts: layer.parts().iter().map(|part| part.name().into()).collect(),
            scheme: layer.scheme.name(),
            weight: layer.weight,
        };
        find(&tensors).into_iter().map(describe).collect()
    }
}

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
        }
    }

    /// The parts that a layer may have beside its codes and scales. A name that starts with `_` or `.` follows the
    /// weight's own name, and any other is a sibling of the weight.
    fn other_parts(self) -> &'static [&'static str] {
        match self {
            Self::Fp8 | Self::Int8 | Self::PackedInts => &["_zero_point", "_g_idx", "_shape"],
            Self::Nvfp4 => &["_global_scale", "_scale_2"],
            Self::Mxfp4 | Self::Mxfp4Experts => &[],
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
const ACTIVATION_PARTS: [&str; 8] = [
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
    /// The part that holds the scales, which may be missing.
    scales: &'static str,
    tensors: &'a Tensors<'a>,
}

impl<'a> Layer<'a> {
    pub(super) fn part(&self, part: &str) -> Option<&'a Tensor> {
        self.tensors.get(&part_name(&self.weight, part))
    }

    pub(super) fn require(&self, part: &str) -> Result<&'a Tensor> {
        self.tensors.require(&part_name(&self.weight, part), self.codes)
    }

    pub(super) fn scales(&self) -> Result<&'a Tensor> {
        self.require(self.scales)
    }

    /// All that the weight replaces, starting with the codes.
    pub(super) fn parts(&self) -> Vec<&'a Tensor> {
        let others = [self.scales].into_iter().chain(self.scheme.other_parts().iter().copied()).chain(ACTIVATION_PARTS);
        [self.codes].into_iter().chain(others.filter_map(|part| self.part(part))).collect()
    }

    /// The dotted path of the layer that has the weight.
    pub(super) fn path(&self) -> &str {
        self.weight.rsplit_once('.').map_or("", |(path, _)| path)
    }
}

fn part_name(weight: &str, part: &str) -> String {
    let start =
        if part.starts_with(['_', '.']) { weight } else { &weight[..weight.rfind('.').map_or(0, |dot| dot + 1)] };
    [start, part].concat()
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
    let leaf = name.rsplit('.').next()?;
    let layer = |scheme, weight: &str, scales| Some(Layer { scheme, weight: weight.into(), codes, scales, tensors });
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
