//! Burn's element types and shared parameters, which are the same in burnpacks and in old records.

use alloc::{collections::BTreeMap, format, string::ToString, vec::Vec};

use ciborium::Value as Cbor;
use tensorkeep_core::{
    base::{DType, Result, malformed},
    io::Window,
    tensor::Tensor,
};

use super::quantized;
use crate::{
    Contents,
    common::{
        carried,
        ranges::{tensor_at, unknown_at},
    },
};

/// The tensor that fills `range` of `data`.
pub(super) fn tensor(data: &Window, range: (u64, u64), dtype: &Cbor, shape: &[usize]) -> Result<Tensor> {
    let at = |dtype| tensor_at(data, range, dtype, shape);
    match dtype {
        Cbor::Text(name) if name == "Flex32" => at(DType::F32),
        Cbor::Text(name) => name.parse().map_or_else(|_| unknown_at(data, range, name, shape), at),
        Cbor::Map(variant) => match variant.first().and_then(|(name, inner)| Some((name.as_text()?, inner))) {
            Some(("Bool", Cbor::Text(store))) if store == "Native" || store == "U8" => at(DType::Bool),
            Some(("Bool", Cbor::Text(store))) if store == "U32" => at(DType::U32)?.cast(DType::Bool),
            Some(("QFloat", scheme)) => {
                let len = range.1.saturating_sub(range.0) as usize;
                quantized::tensor(tensor_at(data, range, DType::U8, &[len])?, scheme, shape)
            }
            Some((name, _)) => unknown_at(data, range, name, shape),
            None => Err(malformed!("its element type has no name")),
        },
        _ => Err(malformed!("its element type has no name")),
    }
}

/// The element type as Burn 0.22 spells it, and the tensor whose values are the bytes to store.
pub(super) fn stored_form(tensor: &Tensor) -> Result<(Cbor, Tensor)> {
    let variant = |name: &str, inner| Cbor::Map([(name.into(), inner)].into());
    Ok(match quantized::untouched(tensor) {
        Some((scheme, payload)) => (variant("QFloat", scheme.spelling()?), payload.clone().named(tensor.name.clone())),
        None if tensor.dtype == DType::Bool => (variant("Bool", "Native".into()), tensor.clone()),
        None => (tensor.dtype.to_string().into(), tensor.clone()),
    })
}

/// Burn stores a shared parameter twice under one id. An optimizer's states share their parameter's id too, but are
/// named after it.
pub(super) fn tie_by_id(checkpoint: &mut Contents) {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for tensor in checkpoint.tensors() {
        if let Some(id) = tensor.id.filter(|id| !tensor.name.starts_with(&format!("{id}."))) {
            groups.entry(id).or_default().push(tensor.name.clone());
        }
    }
    groups.values().filter(|names| names.len() > 1).for_each(|names| carried::tie(checkpoint, names));
}
