//! The rule `dequantize`: every quantized layer becomes one float weight, or the rule fails.

use hashbrown::HashSet;
use serde_json::Value;
use tensorkeep_core::{
    base::{DType, Error, Result, invalid, unsupported},
    tensor::{Tensor, TensorData, TensorReader},
};

use super::{
    bitsandbytes,
    comfy::{self, Markers},
    four_bit_floats, gptq,
    layers::{Layer, Scheme, is_float8, leaf},
    packed, scaled,
    settings::{Settings, Stated},
    survey::{Survey, TORCHAO, UNKNOWN},
    torchao,
};
use crate::{
    checkpoint::Checkpoint,
    rules::computed::tensors::{Made, Tensors},
};

/// A description is a shape or a line of JSON.
const LARGEST_DESCRIPTION: u64 = 4096;

/// What GPT-2 and its kin call their `Conv1D` layers. Other models have linear layers of the same names.
const CONV1D_LAYERS: [&str; 4] = ["c_attn", "q_attn", "c_proj", "c_fc"];

pub(in crate::rules) struct Dequantized {
    pub(in crate::rules) weights: Vec<Made>,
    /// The names of the other tensors that only a quantized model needs.
    pub(in crate::rules) needless: HashSet<String>,
}

/// None for a model that is not quantized.
pub(in crate::rules) fn dequantize(tensors: &Tensors<'_>, stated: &Stated) -> Result<Option<Dequantized>> {
    if tensors.all.is_empty() {
        return Ok(None);
    }
    let settings = Settings::find(tensors, stated)?;
    let Survey { layers, needless, strays } = Survey::of(tensors, !settings.are_missing());
    if layers.iter().any(|layer| layer.scheme.name() == TORCHAO) {
        torchao::check_classes(tensors.checkpoint)?;
    }
    let markers = Markers::of(tensors)?;
    let stored_markers = read_descriptions(&layers, |layer| Ok(layer.part(comfy::MARKER).cloned()))?;
    let descriptions = read_descriptions(&layers, |layer| match layer.scheme {
        Scheme::PackedInts => packed::shape_part(layer).map(Some),
        Scheme::Bitsandbytes4 => bitsandbytes::state_part(layer).map(Some),
        Scheme::Bitsandbytes8 => Ok(bitsandbytes::format_part(layer)),
        _ => Ok(None),
    })?;

    let mut weights = Vec::new();
    for ((layer, marker), description) in layers.iter().zip(stored_markers).zip(descriptions) {
        let marker = markers.find(layer, marker.as_ref());
        let weight = marker.and_then(|marker| weight(layer, marker.as_ref(), description.as_ref(), &settings));
        let weight = weight.map_err(|error| error.at_tensor(layer.codes.name()))?;
        weights.push(Made::new(&layer.weight, weight, &layer.parts()));
    }
    // A model with some of its codes or scales left in it would load, and be wrong.
    let decoded: HashSet<&str> = layers.iter().map(|layer| layer.codes.name()).collect();
    let lacks_scales = |codes: &&&Tensor| {
        let path = codes.name().strip_suffix(".weight").filter(|_| is_float8(codes.dtype()));
        path.is_some_and(|path| markers.listed(path).is_some()) && !decoded.contains(codes.name())
    };
    if let Some(stray) = strays.first().or_else(|| tensors.all.iter().find(lacks_scales)) {
        return Err(left_over().at_tensor(stray.name()));
    }
    let is_quantized = !weights.is_empty() || tensors.checkpoint.model.is_quantized();
    let needless = needless.iter().map(|tensor| tensor.name().into()).collect();
    Ok(is_quantized.then_some(Dequantized { weights, needless }))
}

/// Makes all but the tensors say that the model is not quantized.
pub(in crate::rules) fn forget_quantization(checkpoint: &mut Checkpoint) {
    checkpoint.model.outdated.quantization = true;
    torchao::forget_classes(checkpoint);
    checkpoint.metadata_mut().retain(|key, _| !key.contains("quantiz") && !key.contains("gptq"));
}

fn left_over() -> Error {
    invalid!(
        "it is part of a quantized layer whose other parts are missing, already cast, or of an unknown scheme; if \
         this is one shard, open its folder"
    )
}

/// The few bytes that some schemes keep a layer's shape or layout in. They are read together, to save requests.
fn read_descriptions(
    layers: &[Layer<'_>],
    part_of: impl Fn(&Layer<'_>) -> Result<Option<Tensor>>,
) -> Result<Vec<Option<TensorData>>> {
    let parts = layers.iter().map(part_of).collect::<Result<Vec<_>>>()?;
    let present: Vec<_> = parts.iter().flatten().collect();
    if let Some(part) = present.iter().find(|part| part.byte_len() > LARGEST_DESCRIPTION) {
        return Err(invalid!("it is too large to describe a layer").at_tensor(part.name()));
    }
    let mut reader = TensorReader::new();
    let mut values = reader.read(&present)?.into_iter();
    reader.finish()?;
    Ok(parts.iter().map(|part| part.as_ref().and_then(|_| values.next())).collect())
}

/// The layer's weight, computed in `F32` and then given the type of the model's other weights.
fn weight(
    layer: &Layer<'_>,
    marker: Option<&Value>,
    description: Option<&TensorData>,
    settings: &Settings,
) -> Result<Tensor> {
    let scales = layer.scales().map(Tensor::dtype).ok();
    let mut own_dtype = scales.filter(|scales| matches!(scales, DType::BF16 | DType::F16));
    let mut values = match (layer.scheme, description) {
        (Scheme::Nvfp4, _) if settings.are_in_metadata => {
            return Err(unsupported!(
                "ModelOpt's single files don't record whether NVFP4's scales were tiled; use its exported folder"
            ));
        }
        _ if let Some(marker) = marker => comfy::weight(layer, marker, settings)?,
        (Scheme::Other(UNKNOWN), _) => return Err(left_over()),
        (Scheme::Other(name), _) => {
            return Err(unsupported!("it is quantized with {name}, which can't be dequantized"));
        }
        (Scheme::PackedInts, Some(shape)) => packed::compressed_tensors(layer, shape, settings)?,
        (Scheme::Bitsandbytes4, Some(state)) => {
            let values;
            (values, own_dtype) = bitsandbytes::four_bits(layer, state)?;
            values
        }
        (Scheme::PackedInts | Scheme::Bitsandbytes4, None) => unreachable!("these always have a description"),
        (Scheme::Bitsandbytes8, format) => bitsandbytes::eight_bits(layer, format)?,
        (Scheme::Fp8 | Scheme::Int8 | Scheme::Quanto | Scheme::Torchao, _) => scaled::weight(layer, settings)?,
        (Scheme::Nvfp4, _) if settings.are_missing() && comfy::could_be_tiled(layer) => {
            return Err(Settings::ask("whether it is ModelOpt's NVFP4 or ComfyUI's", r#"quant_algo = "NVFP4""#));
        }
        (Scheme::Nvfp4, _) => four_bit_floats::nvfp4(layer)?,
        (Scheme::Mxfp4, _) => four_bit_floats::mxfp4(layer)?,
        (Scheme::Mxfp4Experts, _) => four_bit_floats::mxfp4_experts(layer)?,
        (Scheme::Gptq, _) => gptq::gptq(layer, settings)?,
        (Scheme::Awq, _) => gptq::awq(layer, settings)?,
        (Scheme::Mlx, _) => packed::mlx(layer, settings)?,
    };
    if was_conv1d(layer, settings)? {
        values = values.permute(&[1, 0])?;
    }
    values.cast(settings.dtype.or(own_dtype).unwrap_or(DType::F32))
}

/// Whether the quantizer made a linear layer of a `Conv1D`, whose weight the float model has as `[in, out]`.
fn was_conv1d(layer: &Layer<'_>, settings: &Settings) -> Result<bool> {
    let transposes = matches!(layer.scheme, Scheme::Bitsandbytes4 | Scheme::Bitsandbytes8 | Scheme::Gptq | Scheme::Awq);
    let is_modelopt = !settings.get("quant_algo").is_null();
    if !(transposes || is_modelopt) || !CONV1D_LAYERS.contains(&leaf(layer.path())) {
        return Ok(false);
    }
    settings.conv1d.ok_or_else(|| Settings::ask("whether it was a `Conv1D`, as GPT-2's layers are", "conv1d = true"))
}
