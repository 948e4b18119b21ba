//! What a GGUF keeps of a weight outside its own entry: a second scale, its true shape, or a rotation.

use std::sync::Arc;

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{DType, Result, malformed, unsupported},
    tensor::{Body, Content, Decoder, Encoding, Parts, Tensor},
};

use crate::{Contents, Value};

/// ComfyUI-GGUF reshapes a tensor whose rows are not whole blocks, and records its shape under this and its name.
const SHAPE_PREFIX: &str = "comfy.gguf.orig_shape.";
/// llama.cpp rotates the inputs of such a model's layers, to suit weights that were rotated before they were quantized.
const ROTATION_KEY: &str = "prism.hadamard.version";

/// Makes each tensor the weight that it stands for. A split model's parts may be in different files, so this is for
/// the whole model.
#[doc(hidden)]
pub fn apply_companions(contents: &mut Contents) -> Result<()> {
    fold_scales(contents)?;
    restore_shapes(contents)?;
    if contents.values.get(ROTATION_KEY).is_some() {
        let rotated =
            unsupported!("its values are rotated, as `{ROTATION_KEY}` says, and undoing that is not supported");
        for matrix in contents.tensors_mut().iter_mut().filter(|tensor| tensor.shape().len() > 1) {
            matrix.body = Body::Unreadable(rotated.clone());
        }
    }
    Ok(())
}

fn restore_shapes(contents: &mut Contents) -> Result<()> {
    let Value::Map(entries) = &mut contents.values else { return Ok(()) };
    let recorded: Vec<_> = entries.extract_if(.., |(key, _)| key.starts_with(SHAPE_PREFIX)).collect();
    for (key, shape) in recorded {
        let Some(tensor) = contents.get_mut(&key[SHAPE_PREFIX.len()..]) else { continue };
        let len = |len: &Value| if let Value::Int(len) = len { usize::try_from(*len).ok() } else { None };
        let shape: Option<Vec<_>> = if let Value::List(lens) = &shape { lens.iter().map(len).collect() } else { None };
        let reshaped = shape.and_then(|shape| tensor.clone().reshape(shape.into()).ok());
        *tensor = reshaped.ok_or_else(|| malformed!("its `{key}` is not a shape that the tensor can have"))?;
    }
    Ok(())
}

/// llama.cpp multiplies a layer's output by its `scale`, which has one number, or one for each expert.
fn fold_scales(contents: &mut Contents) -> Result<()> {
    let is_gemma4 = matches!(contents.values.get("general.architecture"), Some(Value::Text(name)) if name == "gemma4");
    let scales: Vec<_> =
        contents.tensors().iter().filter(|tensor| tensor.name().ends_with(".scale")).cloned().collect();
    let mut used = HashSet::new();
    for scale in scales {
        let layer = scale.name().strip_suffix(".scale").unwrap_or_default();
        let Some(weight) = contents.get_mut(&format!("{layer}.weight")).filter(|weight| weight.has_data()) else {
            continue;
        };
        let fits = match *weight.shape() {
            [_, _] => scale.element_count() == 1,
            [experts, _, _] => [1, experts].contains(&scale.element_count()),
            _ => false,
        };
        let is_nvfp4 = weight.encoding().is_some_and(|encoding| encoding.name() == "NVFP4");
        if is_nvfp4 || weight.dtype() == DType::F8E4M3 {
            if !fits {
                return Err(malformed!("it doesn't fit a weight of {:?}", weight.shape()).at_tensor(scale.name()));
            }
        } else {
            // Other programs' models, and Gemma 4's router, have parameters of this name.
            let is_llama_cpps = layer.starts_with("blk.") || ["output", "per_layer_token_embd"].contains(&layer);
            if !fits || !is_llama_cpps || (is_gemma4 && layer.ends_with(".ffn_down_exps")) {
                continue;
            }
        }
        *weight = scaled(weight, &scale)?;
        used.extend([format!("{layer}.scale"), format!("{layer}.input_scale")]);
    }
    if !used.is_empty() {
        contents.retain(|tensor| !used.contains(tensor.name()));
    }
    Ok(())
}

fn scaled(weight: &Tensor, scale: &Tensor) -> Result<Tensor> {
    let blocks = match &weight.body {
        Body::View(view) if let Content::Decoded(encoding) = &view.storage.content => Some(encoding.clone()),
        _ => None,
    };
    let (name, codes) = match &blocks {
        Some(encoding) => (format!("scaled {}", encoding.name()), encoding.parts()[0].clone()),
        None => (format!("scaled {}", weight.dtype()), weight.clone().cast(DType::F32)?.named("codes")),
    };
    let run = weight.element_count().checked_div(scale.element_count()).unwrap_or_default().max(1) as u64;
    let parts = vec![codes, scale.clone().cast(DType::F32)?.named("scale")];
    let decoder = Box::new(Scaled { blocks, run });
    Ok(Tensor::encoded(name, parts, Some(decoder), DType::F32, weight.shape.clone())?.named(weight.name()))
}

const CODES: usize = 0;
const SCALES: usize = 1;

struct Scaled {
    /// How the codes are decoded, unless they are floats.
    blocks: Option<Arc<Encoding>>,
    /// Consecutive values that share a scale.
    run: u64,
}

impl Decoder for Scaled {
    fn decode(&self, parts: &mut dyn Parts, first: u64, output: &mut [u8]) -> Result<()> {
        match self.blocks.as_ref().and_then(|blocks| blocks.decoder.as_ref()) {
            Some(decoder) => decoder.decode(parts, first, output)?,
            None => parts.read(CODES, first * 4, output)?,
        }
        let (mut values, mut position) = (output.as_chunks_mut::<4>().0, first);
        while !values.is_empty() {
            let mut scale = [0; 4];
            parts.read(SCALES, position / self.run * 4, &mut scale)?;
            let len = (self.run - position % self.run).min(values.len() as u64);
            let (run, rest) = values.split_at_mut(len as usize);
            for value in run {
                *value = (f32::from_le_bytes(*value) * f32::from_le_bytes(scale)).to_le_bytes();
            }
            (values, position) = (rest, position + len);
        }
        Ok(())
    }
}
