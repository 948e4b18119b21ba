//! ComfyUI's files, whose tensors have ModelOpt's names and other layouts. Only a marker for each layer tells.

use serde_json::Value;
use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{
        Tensor, TensorData,
        formulas::{Packing, Scaling},
    },
};

use super::{
    four_bit_floats, keys,
    layers::{Layer, Scheme},
    scaled,
    settings::{Settings, size},
    tables,
};
use crate::rules::computed::tensors::Tensors;

/// A layer's JSON, as a tensor of bytes.
pub(super) const MARKER: &str = "comfy_quant";
/// An empty tensor, which older files have once for a whole model.
pub(super) const OLD_MARKER: &str = "scaled_fp8";
/// The metadata that may hold every layer's JSON instead.
const METADATA_KEY: &str = "_quantization_metadata";

const MXFP8_GROUP: usize = 32;

pub(super) fn is_marked(tensors: &Tensors<'_>) -> bool {
    tensors.checkpoint.metadata().contains_key(METADATA_KEY)
        || tensors.all.iter().any(|tensor| tensor.name().ends_with(MARKER) || tensor.name().ends_with(OLD_MARKER))
}

/// The markers in a file's metadata, by the layer's path.
pub(super) struct Markers(Option<Value>);

impl Markers {
    pub(super) fn of(tensors: &Tensors<'_>) -> Result<Self> {
        let parsed = tensors.checkpoint.metadata().get(METADATA_KEY).map(|json| serde_json::from_str(json));
        parsed.transpose().map(Self).map_err(|error| invalid!("its `{METADATA_KEY}` can't be read: {error}"))
    }

    /// The metadata may leave out a prefix such as `model.diffusion_model`.
    pub(super) fn listed(&self, path: &str) -> Option<&Value> {
        let layers = &self.0.as_ref()?["layers"];
        std::iter::successors(Some(path), |path| Some(path.split_once('.')?.1))
            .take(3)
            .find_map(|path| layers.get(path))
    }

    /// The layer's marker, if it has one: `stored` as a tensor, or else in the metadata.
    pub(super) fn find(&self, layer: &Layer<'_>, stored: Option<&TensorData>) -> Result<Option<Value>> {
        let marker = match (stored, &self.0) {
            (Some(json), _) => serde_json::from_slice(json.as_bytes())
                .map_err(|error| invalid!("its `{MARKER}` can't be read: {error}"))?,
            (None, None) => return Ok(None),
            (None, Some(_)) => {
                let unlisted = || invalid!("the file's `{METADATA_KEY}` doesn't say how it is quantized");
                self.listed(layer.path()).ok_or_else(unlisted)?.clone()
            }
        };
        let marker = if marker.is_string() { serde_json::json!({ "format": marker }) } else { marker };
        keys::check_comfy_layer(&marker).map(|()| Some(marker))
    }
}

pub(super) fn weight(layer: &Layer<'_>, marker: &Value, settings: &Settings) -> Result<Tensor> {
    let mut weight = match (marker["format"].as_str().unwrap_or_default(), layer.scheme, layer.codes.shape()) {
        ("fp8" | "float8_e4m3fn" | "float8_e5m2", Scheme::Fp8, _) | ("int8_tensorwise", Scheme::Int8, _) => {
            scaled::weight(layer, settings)?
        }
        ("mxfp8", Scheme::Fp8, &[rows, columns]) => {
            let scales = untiled(layer.scales()?, [rows, columns.div_ceil(MXFP8_GROUP)])?;
            Scaling::new(tables::scale_values(&scales)?, [1, MXFP8_GROUP]).apply(layer.codes.clone())?
        }
        ("nvfp4", Scheme::Nvfp4, &[rows, bytes]) => {
            let scales = untiled(layer.scales()?, [rows, bytes.div_ceil(four_bit_floats::NVFP4_GROUP / 2)])?;
            let scales = tables::floats_in_bytes(&scales, DType::F8E4M3)?;
            four_bit_floats::nvfp4_of(layer, layer.codes, scales, Packing::AlongRowsHighFirst)?
        }
        _ => return Err(invalid!("its tensors are not those of the format {} in its marker", marker["format"])),
    };
    // A matrix is padded to whole groups.
    for (axis, len) in marker["orig_shape"].as_array().into_iter().flatten().enumerate() {
        weight = weight.slice(axis, 0..size(len).ok_or_else(|| invalid!("its `orig_shape` is no shape"))?)?;
    }
    Ok(weight)
}

/// Whether an unmarked NVFP4 layer could be ComfyUI's, from a file that lost its metadata.
pub(super) fn could_be_tiled(layer: &Layer<'_>) -> bool {
    let is_whole_tiles =
        |scales: &Tensor| matches!(scales.shape(), [rows, columns] if rows % 128 == 0 && columns % 4 == 0);
    layer.part("_scale_2").is_some() && layer.scales().is_ok_and(is_whole_tiles)
}

/// cuBLAS wants scales in tiles of 128 rows and 4 columns, in each of which the rows go 0, 32, 64, 96, 1, 33 and so on.
fn untiled(scales: &Tensor, [rows, columns]: [usize; 2]) -> Result<Tensor> {
    let (down, across) = (rows.div_ceil(128), columns.div_ceil(4));
    let tiles = scales.clone().reshape([down, across, 32, 4, 4].into())?;
    let padded = tiles.permute(&[0, 3, 2, 1, 4])?.reshape([down * 128, across * 4].into())?;
    padded.slice(0, 0..rows)?.slice(1, 0..columns)
}
