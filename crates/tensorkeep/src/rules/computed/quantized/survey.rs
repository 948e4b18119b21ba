//! Telling a quantizer's tensors from a model's own, also where no known scheme accounts for them.
//!
//! Codes show by their type, and scales by standing beside codes. Names only help where neither does.

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{base::DType, tensor::Tensor};

use super::{
    comfy,
    layers::{self, ACTIVATION_PARTS, Layer, Scheme, is_float8, leaf, parent},
};
use crate::{checkpoint::Checkpoint, rules::computed::tensors::Tensors};

/// A weight that a checkpoint holds as several tensors: codes, their scales and the like.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuantizedLayer {
    /// The name that [`Rules::dequantize`](crate::Rules::dequantize) gives the weight, or else that of its codes.
    pub weight: String,
    /// A short name for people, such as `FP8` or `GPTQ`.
    pub scheme: &'static str,
    /// The names of the tensors that it is stored as, starting with the codes.
    pub parts: Vec<String>,
    /// Whether its parts are those of a scheme that can be dequantized.
    pub is_known: bool,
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
            is_known: !matches!(layer.scheme, Scheme::Other(_)),
            weight: layer.weight,
        };
        Survey::of(&tensors, self.model.is_quantized()).layers.into_iter().map(describe).collect()
    }

    /// The scales that belong to none of the quantized layers, if it has such layers or its settings say so.
    pub(crate) fn stray_scales(&self) -> Vec<String> {
        let tensors = Tensors::of(self);
        let survey = Survey::of(&tensors, self.model.is_quantized());
        let is_quantized = self.model.is_quantized() || !survey.layers.is_empty();
        survey.strays.iter().filter(|_| is_quantized).map(|stray| stray.name().into()).collect()
    }
}

/// Pieces of names that only a quantizer gives.
const TELLTALES: [&str; 10] = [
    "qweight",
    "qzeros",
    "SCB",
    "absmax",
    "weight_packed",
    "weight_scale",
    "weight_zero_point",
    "scale_weight",
    "pre_quant_scale",
    comfy::MARKER,
];

/// The schemes that can't be dequantized, by the end of the name of one of a layer's parts.
const OTHER_SCHEMES: [(&str, &str); 14] = [
    (".W_q", "HQQ"),
    ("._data._data", "quanto's 2 or 4 bits"),
    ("qdata", TORCHAO),
    (".int_data", TORCHAO),
    (".float8_data", TORCHAO),
    (".packed_weight", TORCHAO),
    (".codebooks", "AQLM"),
    (".q_weight", "EXL2"),
    (".trellis", "EXL3"),
    (".wscales", "SVDQuant"),
    (".weight_scales", "EETQ"),
    (".B", "Marlin"),
    (".weight_quantized", "ONNX Runtime"),
    (".comfy_quant", "ComfyUI"),
];
pub(super) const TORCHAO: &str = "torchao";
pub(super) const UNKNOWN: &str = "unknown scheme";

/// The ends of the names of masks, indexes, random states and tokenizers, which are integers in any model.
const PLAIN_INTEGERS: [&str; 9] = ["bias", "mask", "ids", "index", "indices", "tid2eid", "state", "_model", "_json"];

pub(super) struct Survey<'a> {
    pub(super) layers: Vec<Layer<'a>>,
    /// The scales of activations and the markers that stand outside any layer. A float model has no use for them.
    pub(super) needless: Vec<&'a Tensor>,
    /// Scales and the like that no layer accounts for.
    pub(super) strays: Vec<&'a Tensor>,
}

impl<'a> Survey<'a> {
    pub(super) fn of(tensors: &'a Tensors<'a>, has_settings: bool) -> Self {
        let mut layers = layers::find(tensors);
        let is_quantized = has_settings || !layers.is_empty();
        let mut rest = without_parts(tensors.all.clone(), &layers);
        let needless = rest.extract_if(.., |tensor| is_quantized && is_needless(tensor, tensors)).collect();

        // ComfyUI marks the layers that have scales, and may keep others as plain FP8.
        let is_float8_codes = has_settings || (is_quantized && !comfy::is_marked(tensors));
        let others = other_layers(&rest, tensors, |codes| match is_float8(codes.dtype()) {
            true => is_float8_codes,
            false => is_quantized || (leaf(codes.name()) == "weight" && codes.shape().len() > 1),
        });
        let mut strays = without_parts(rest, &others);

        let weights: HashSet<&str> = layers.iter().map(|layer| layer.weight.as_str()).collect();
        strays.retain(|tensor| {
            let name = tensor.name();
            TELLTALES.contains(&leaf(name))
                || (is_quantized && (is_in_layer(name, &weights) || is_named_as_scale(name, tensors)))
        });
        drop(weights);
        layers.extend(others);
        Self { layers, needless, strays }
    }
}

fn without_parts<'a>(mut tensors: Vec<&'a Tensor>, layers: &[Layer<'a>]) -> Vec<&'a Tensor> {
    let parts: HashSet<&str> = layers.iter().flat_map(Layer::parts).map(Tensor::name).collect();
    tensors.retain(|tensor| !parts.contains(tensor.name()));
    tensors
}

/// The layers of other schemes: tensors that could be codes, if they have a scale beside them or `are_codes` says so.
fn other_layers<'a>(rest: &[&'a Tensor], all: &'a Tensors<'a>, are_codes: impl Fn(&Tensor) -> bool) -> Vec<Layer<'a>> {
    let mut modules: HashMap<&str, Vec<&Tensor>> = HashMap::new();
    let candidates: Vec<&Tensor> = rest.iter().copied().filter(|tensor| could_be_codes(tensor)).collect();
    if !candidates.is_empty() {
        for &tensor in rest.iter().filter(|tensor| !could_be_codes(tensor) && !is_layers_own(tensor.name())) {
            modules.entry(module(tensor.name())).or_default().push(tensor);
        }
    }
    let has_scale = |parts: &[&Tensor]| parts.iter().any(|part| leaf(part.name()).contains("scale"));
    let scaled: HashSet<&str> = modules.iter().filter(|(_, parts)| has_scale(parts)).map(|(&path, _)| path).collect();

    let mut layers = Vec::new();
    for codes in candidates {
        let path = module(codes.name());
        let is_scaled = codes.shape().len() > 1 && !path.is_empty() && scaled.contains(path);
        if is_scaled || are_codes(codes) || TELLTALES.contains(&leaf(codes.name())) {
            let beside = modules.remove(path).unwrap_or_default();
            let has_part = |end: &str| [&codes].into_iter().chain(&beside).any(|part| part.name().ends_with(end));
            let scheme = OTHER_SCHEMES.iter().find(|(end, _)| has_part(end)).map_or(UNKNOWN, |(_, scheme)| scheme);
            layers.push(Layer::of_other_scheme(scheme, codes, beside, all));
        }
    }
    layers
}

fn could_be_codes(tensor: &Tensor) -> bool {
    let (dtype, name) = (tensor.dtype(), tensor.name());
    if tensor.element_count() < 2 || name.ends_with(comfy::MARKER) || name.ends_with(comfy::OLD_MARKER) {
        return false;
    }
    if dtype.is_float() {
        return dtype.bits() <= 8 && dtype != DType::F8E8M0;
    }
    let is_narrow = dtype.bits() == 8 || (dtype.bits() <= 32 && tensor.shape().len() > 1);
    dtype.is_int() && is_narrow && !PLAIN_INTEGERS.iter().any(|end| name.ends_with(end))
}

/// The path that a layer's parts share. quanto's packed codes lie one level deeper than their scales.
fn module(name: &str) -> &str {
    parent(name).trim_end_matches("._data")
}

/// What a float layer has too.
fn is_layers_own(name: &str) -> bool {
    name.ends_with("bias") || leaf(name) == "weight"
}

/// Whether it stands beside one of `weights`, or under a name that goes on from that of one.
fn is_in_layer(name: &str, weights: &HashSet<&str>) -> bool {
    /// No part adds more words than this to its weight's name.
    const MOST_WORDS: usize = 8;
    let mut starts = name.rmatch_indices(['.', '_']).take(MOST_WORDS).map(|(end, _)| &name[..end]);
    !is_layers_own(name)
        && (weights.contains(layers::sibling(name, "weight").as_str()) || starts.any(|start| weights.contains(start)))
}

/// Models have scales of their own, as in a norm or CLIP's `logit_scale`, but not beside a matrix.
fn is_named_as_scale(name: &str, tensors: &Tensors<'_>) -> bool {
    let leaf = leaf(name);
    let is_matrix = |name: &str| tensors.get(name).is_some_and(|weight| weight.shape().len() > 1);
    let follows_matrix = |(start, _): (&str, &str)| is_matrix(start.trim_end_matches('.'));
    ["weight_scale", "scale_inv", "zero_point"].iter().any(|word| leaf.contains(word))
        || (leaf == "scales" || leaf.ends_with("_proj_scales"))
        || (leaf.contains("scale") && is_matrix(&layers::sibling(name, "weight")))
        || name.rsplit_once("_scale").is_some_and(follows_matrix)
        || (name.contains("_quantizer._") || name.contains(".quant_state."))
}

fn is_needless(tensor: &Tensor, tensors: &Tensors<'_>) -> bool {
    let name = tensor.name();
    let has = |part: &str| tensors.get(&layers::sibling(name, part)).is_some();
    match leaf(name) {
        comfy::OLD_MARKER | "qscale_act" | "kv_scale" | "k_zero_point" | "v_zero_point" | "q_zero_point" => true,
        // A model's own norm of queries and keys may have the first two names, and has no `v_scale`.
        "q_scale" | "k_scale" | "v_scale" | "prob_scale" => {
            has("v_scale") || (tensor.element_count() == 1 && !has("q_scale"))
        }
        "k_bias" | "v_bias" => has("k_scale") || has("v_scale"),
        part => ACTIVATION_PARTS.contains(&part) && tensor.element_count() == 1 && has("weight"),
    }
}
