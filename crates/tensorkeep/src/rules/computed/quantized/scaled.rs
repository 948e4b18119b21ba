//! Codes of a byte each, FP8 or int8, and how a layer's scales lie over its weight.

use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{Tensor, formulas::Scaling},
};

use super::{
    layers::{Layer, Scheme},
    settings::Settings,
    tables,
};

/// A group's length along an axis that it covers.
const ALL: usize = usize::MAX;

pub(super) fn weight(layer: &Layer<'_>, settings: &Settings) -> Result<Tensor> {
    let (codes, zeros) = match layer.codes.dtype() {
        DType::I8 => (tables::signed_bytes(layer.codes)?, zero_points(layer, 8, settings)?),
        _ => (layer.codes.clone(), layer.part("_zero_point")),
    };
    scale(codes, layer, zeros.cloned(), settings)
}

/// A layer of integers looks whole without its zero points, so only the settings can tell that they are missing.
pub(super) fn zero_points<'a>(layer: &Layer<'a>, bits: usize, settings: &Settings) -> Result<Option<&'a Tensor>> {
    if settings.has_zero_points(layer.path(), bits) {
        layer.require("_zero_point").map(Some)
    } else {
        Ok(layer.part("_zero_point"))
    }
}

/// Applies the layer's scales, however they are grouped, to its unpacked `codes`.
pub(super) fn scale(codes: Tensor, layer: &Layer<'_>, zeros: Option<Tensor>, settings: &Settings) -> Result<Tensor> {
    let (scales, shape) = (layer.scales()?, codes.shape().to_vec());
    // DeepSeek's `weight_scale_inv` is multiplied too: it is the inverse of the scale that made the codes.
    let values = tables::scale_values(scales)?;
    if scales.element_count() == 1 {
        let flat = codes.clone().reshape([codes.element_count()].into())?;
        return Scaling::uniform(values).zeros(zeros).apply(flat)?.reshape(shape.into());
    }
    // A scale for each of a convolution's outputs, or for each expert.
    if shape.len() > 2 && scales.shape().first() == shape.first() && scales.element_count() == shape[0] {
        let rows = codes.reshape([shape[0], shape[1..].iter().product()].into())?;
        return Scaling::new(values, [1, ALL]).zeros(zeros).apply(rows)?.reshape(shape.into());
    }
    let group = group(layer, &shape, scales.shape(), settings).map_err(|error| error.at_tensor(scales.name()))?;
    Scaling::new(values, group).zeros(zeros).group_of_column(layer.part("_g_idx").cloned()).apply(codes)
}

/// The rows and columns that share a scale.
fn group(layer: &Layer<'_>, weight: &[usize], scales: &[usize], settings: &Settings) -> Result<[usize; 2]> {
    let misfit = || invalid!("scales of {scales:?} don't fit a weight of {weight:?} under these settings");
    let &[ref matrices @ .., rows, columns] = weight else { return Err(misfit()) };
    let grid = scales.strip_prefix(matrices).ok_or_else(misfit)?;

    let fits = |block: &[usize; 2]| grid == [rows.div_ceil(block[0]), columns.div_ceil(block[1])];
    if let Some(block) = settings.blocks().find(fits) {
        return Ok(block);
    }
    match *grid {
        [] | [1] | [1, 1] => Ok([ALL, ALL]),
        // Fused experts may be either way round, so only an oblong one shows along which axis its outputs lie.
        [_] if !matrices.is_empty() && rows == columns => Err(misfit()),
        [across] if !matrices.is_empty() && across == columns => Ok([ALL, 1]),
        [1, across] if across == columns => Ok([ALL, 1]),
        [down, across] if layer.scheme == Scheme::Torchao => Ok([rows / down.max(1), columns / across.max(1)]),
        [down] | [down, 1] if down == rows => Ok([1, ALL]),
        [down, across] if down == rows => Ok([1, group_len(columns, across, settings).ok_or_else(misfit)?]),
        // The blocks at the edges may be partial, so several sizes give the same grid.
        [_, _] if settings.blocks().next().is_none() => {
            Err(Settings::ask("how large its blocks are", "weight_block_size = [128, 128]"))
        }
        _ => Err(misfit()),
    }
}

/// How many neighbouring columns are in each of `groups`: as the settings say, or if they don't, equally many.
pub(super) fn group_len(columns: usize, groups: usize, settings: &Settings) -> Option<usize> {
    let stated = settings.sizes("group_size");
    if let Some(&len) = stated.iter().find(|&&len| columns.div_ceil(len) == groups) {
        return Some(len);
    }
    // GPTQ's `dynamic` gives single layers sizes of their own.
    let is_free = stated.is_empty() || groups == 1 || settings.get("dynamic").is_object();
    (is_free && groups > 0 && columns.is_multiple_of(groups)).then(|| columns / groups)
}
