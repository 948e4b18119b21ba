//! What a checkpoint's quantized tensors add up to.

use std::collections::BTreeMap;

use serde::Serialize;
use tensorkeep::{Checkpoint, Tensor};

/// The weights of one scheme.
#[derive(Serialize)]
pub(super) struct Total {
    pub(super) scheme: String,
    pub(super) weights: usize,
    pub(super) stored_bytes: u64,
    /// Whether its codes and scales are listed as tensors, until a rule dequantizes them.
    pub(super) raw_parts: bool,
    /// Whether the rule `dequantize` knows its scheme.
    #[serde(skip)]
    pub(super) can_dequantize: bool,
}

pub(super) fn totals(checkpoint: &Checkpoint) -> Vec<Total> {
    let mut totals = BTreeMap::new();
    let mut add = |scheme: &str, stored_bytes: u64, raw_parts: bool, can_dequantize: bool| {
        let empty = || Total { scheme: scheme.into(), weights: 0, stored_bytes: 0, raw_parts, can_dequantize };
        let total = totals.entry((raw_parts, scheme.to_owned())).or_insert_with(empty);
        total.weights += 1;
        total.stored_bytes = total.stored_bytes.saturating_add(stored_bytes);
    };
    for layer in checkpoint.quantized_layers() {
        let parts = layer.parts.iter().filter_map(|name| checkpoint.tensor(name).ok());
        add(layer.scheme, parts.map(Tensor::byte_len).fold(0, u64::saturating_add), true, layer.is_known);
    }
    for encoding in checkpoint.tensors().iter().filter_map(Tensor::encoding) {
        add(encoding.name(), encoding.stored_bytes(), false, false);
    }
    totals.into_values().collect()
}
