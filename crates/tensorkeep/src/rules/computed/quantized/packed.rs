//! Integers packed along the rows of a weight, as compressed-tensors and MLX store them.

use tensorkeep_core::{
    base::{DType, Result, invalid, unsupported},
    tensor::{
        Input, Tensor, TensorData,
        formulas::{Packing, Scaling, unpack},
    },
};

use super::{
    layers::Layer,
    scaled,
    settings::{Settings, size},
    tables::table,
};

/// The part that has the shape of a compressed-tensors weight, in the type that [`compressed_tensors`] takes.
pub(super) fn shape_part(layer: &Layer<'_>) -> Result<Tensor> {
    layer.require("_shape")?.clone().cast(DType::U64)
}

pub(super) fn compressed_tensors(layer: &Layer<'_>, shape: &TensorData, settings: &Settings) -> Result<Tensor> {
    let shape: Vec<_> =
        shape.as_slice::<u64>()?.iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX)).collect();
    let bits = bits(layer.codes, &shape, settings)?;
    // Signed codes are stored with half their range added, and so are their zeros.
    let signed = table(bits, |code| f32::from(code) - f32::from(1u8 << (bits - 1)))?;
    let codes = unpack(Input::Streamed(layer.codes.clone()), Packing::AlongRows, signed.clone(), &shape)?;
    let zeros = match scaled::zero_points(layer, bits, settings)? {
        Some(zeros) if zeros.dtype() == DType::I32 => {
            Some(unpack(Input::Held(zeros.clone()), Packing::DownColumns, signed, layer.scales()?.shape())?)
        }
        unpacked => unpacked.cloned(),
    };
    scaled::scale(codes, layer, zeros, settings)
}

fn bits(codes: &Tensor, shape: &[usize], settings: &Settings) -> Result<usize> {
    let stated = settings.sizes("num_bits");
    let words = |bits: usize| shape.last().map(|&columns| columns.saturating_mul(bits).div_ceil(32));
    let fits =
        |bits: &usize| words(*bits) == codes.shape().last().copied() && (stated.is_empty() || stated.contains(bits));
    match (1..=8).filter(fits).collect::<Vec<_>>()[..] {
        [bits] => Ok(bits),
        [] => Err(invalid!("{:?} words can't hold a weight of {shape:?} as the settings say", codes.shape())),
        _ => Err(Settings::ask("how many bits a code has", "num_bits = 4")),
    }
}

pub(super) fn mlx(layer: &Layer<'_>, settings: &Settings) -> Result<Tensor> {
    let (scales, biases) = (layer.scales()?, layer.require("biases")?);
    let own = settings.get(layer.path());
    let setting = |key: &str| size(&own[key]).or_else(|| size(settings.get(key)));
    // Four bits in groups of 64 have the same shapes as eight in groups of 32.
    let (Some(bits), Some(group_len)) = (setting("bits"), setting("group_size")) else {
        return Err(Settings::ask("how many bits a code has", "bits = 4, group_size = 64"));
    };
    if bits > 8 {
        return Err(unsupported!("MLX has no codes of {bits} bits"));
    }
    let mut shape = scales.shape().to_vec();
    if let Some(groups) = shape.last_mut() {
        *groups = groups.saturating_mul(group_len);
    }
    let codes = unpack(Input::Streamed(layer.codes.clone()), Packing::AlongRows, table(bits, f32::from)?, &shape)?;
    Scaling::new(scales.clone(), [1, group_len]).biases(Some(biases.clone())).apply(codes)
}
