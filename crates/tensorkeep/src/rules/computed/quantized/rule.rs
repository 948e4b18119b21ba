//! The rule `dequantize`: every quantized layer becomes one float weight, or the rule fails.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{Tensor, TensorData, TensorReader},
};

use super::{
    bitsandbytes, four_bit_floats, gptq,
    layers::{self, Layer, Scheme, is_float8},
    packed, scaled,
    settings::{Settings, Stated},
};
use crate::rules::computed::tensors::{Made, Tensors};

/// The ends of names that only a quantizer gives.
const TELLTALES: [&str; 10] = [
    "qweight",
    "qzeros",
    "SCB",
    "weight_packed",
    "weight_scale",
    "weight_scale_inv",
    "weight_zero_point",
    "scale_weight",
    "pre_quant_scale",
    "absmax",
];

/// A description is a shape or a line of JSON.
const LARGEST_DESCRIPTION: u64 = 4096;

pub(in crate::rules) fn dequantize(tensors: &Tensors<'_>, stated: &Stated) -> Result<Vec<Made>> {
    if tensors.all.is_empty() {
        return Ok(Vec::new());
    }
    let settings = Settings::find(&tensors.checkpoint.model, stated)?;
    settings.check_known()?;
    let layers = layers::find(tensors);

    let mut made = Vec::new();
    for (layer, description) in layers.iter().zip(read_descriptions(&layers)?) {
        let weight = weight(layer, description.as_ref(), &settings);
        made.push(Made::new(
            &layer.weight,
            weight.map_err(|error| error.at_tensor(layer.codes.name()))?,
            &layer.parts(),
        ));
    }
    check_nothing_is_left(tensors, &made, &settings)?;
    Ok(made)
}

/// The few bytes that some schemes keep a layer's shape or layout in. They are read together, to save requests.
fn read_descriptions(layers: &[Layer<'_>]) -> Result<Vec<Option<TensorData>>> {
    let mut parts = Vec::new();
    for layer in layers {
        let part = match layer.scheme {
            Scheme::PackedInts => Some(packed::shape_part(layer)?),
            Scheme::Bitsandbytes4 => Some(bitsandbytes::state_part(layer)?),
            Scheme::Bitsandbytes8 => bitsandbytes::format_part(layer),
            _ => None,
        };
        if let Some(part) = part.as_ref().filter(|part| part.byte_len() > LARGEST_DESCRIPTION) {
            return Err(invalid!("it is too large to describe a layer").at_tensor(part.name()));
        }
        parts.push(part);
    }
    let mut reader = TensorReader::new();
    let mut values = reader.read(&parts.iter().flatten().collect::<Vec<_>>())?.into_iter();
    reader.finish()?;
    Ok(parts.iter().map(|part| part.as_ref().and_then(|_| values.next())).collect())
}

/// The layer's weight, computed in `F32` and then given the type of the model's other weights.
fn weight(layer: &Layer<'_>, description: Option<&TensorData>, settings: &Settings) -> Result<Tensor> {
    let scales = layer.scales()?.dtype();
    let mut own_dtype = matches!(scales, DType::BF16 | DType::F16).then_some(scales);
    let values = match (layer.scheme, description) {
        (Scheme::PackedInts, Some(shape)) => packed::compressed_tensors(layer, shape, settings)?,
        (Scheme::Bitsandbytes4, Some(state)) => {
            let values;
            (values, own_dtype) = bitsandbytes::four_bits(layer, state)?;
            values
        }
        (Scheme::PackedInts | Scheme::Bitsandbytes4, None) => unreachable!("these always have a description"),
        (Scheme::Bitsandbytes8, format) => bitsandbytes::eight_bits(layer, format)?,
        (Scheme::Fp8 | Scheme::Int8, _) => scaled::weight(layer, settings)?,
        (Scheme::Nvfp4, _) => four_bit_floats::nvfp4(layer)?,
        (Scheme::Mxfp4, _) => four_bit_floats::mxfp4(layer)?,
        (Scheme::Mxfp4Experts, _) => four_bit_floats::mxfp4_experts(layer)?,
        (Scheme::Gptq, _) => gptq::gptq(layer, settings)?,
        (Scheme::Awq, _) => gptq::awq(layer, settings)?,
        (Scheme::Mlx, _) => packed::mlx(layer, settings)?,
    };
    let model_dtype = settings.dtype.or(own_dtype);
    values.cast(model_dtype.unwrap_or(DType::F32))
}

/// A model with some of its codes or scales left in it would load, and be wrong.
fn check_nothing_is_left(tensors: &Tensors<'_>, made: &[Made], settings: &Settings) -> Result<()> {
    let used: HashSet<&str> = made.iter().flat_map(|made| &made.replaces).map(String::as_str).collect();
    for tensor in tensors.all.iter().filter(|tensor| !used.contains(tensor.name())) {
        let leaf = tensor.name().rsplit('.').next().unwrap_or_default();
        let is_codes = tensor.dtype().is_int() || (is_float8(tensor.dtype()) && !settings.are_missing());
        // A plain model may have a parameter of this name.
        let is_scales = (leaf == "scales" || leaf.ends_with("_proj_scales")) && !settings.are_missing();
        if TELLTALES.contains(&leaf) || is_scales || (leaf == "weight" && tensor.shape().len() > 1 && is_codes) {
            let stray = invalid!(
                "it is part of a quantized layer whose other parts are missing, already cast, or of an unknown \
                 scheme; if this is one shard, open its folder"
            );
            return Err(stray.at_tensor(tensor.name()));
        }
    }
    Ok(())
}
