//! How what is known of a tensor's rotary rows follows it through the other rules.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use crate::{
    base::{Rotary, RotaryRows},
    tensor::Tensor,
};

/// What a tensor's field `rotary` holds.
type Rows = Option<Box<RotaryRows>>;

impl Tensor {
    /// How its rotary rows lie, if it has such and that is known.
    pub(crate) fn known_rotary(&self) -> Option<Rotary> {
        match self.rotary.as_deref()? {
            RotaryRows::Known(rotary) => Some(*rotary),
            RotaryRows::Unknown => None,
        }
    }
}

/// After a reshape or a permutation, which is how rows are reordered without the `rotary` rule.
pub(in crate::rules) fn after_rearranging(tensor: &Tensor) -> Rows {
    tensor.rotary.as_ref().map(|_| RotaryRows::Unknown.into())
}

pub(in crate::rules) fn after_transposing(matrix: &Tensor) -> Rows {
    match matrix.known_rotary() {
        Some(rotary) => Some(RotaryRows::Known(rotary.axis(usize::from(rotary.axis == 0))).into()),
        None => matrix.rotary.clone(),
    }
}

pub(in crate::rules) fn after_slicing(tensor: &Tensor, axis: usize, range: Range<usize>) -> Rows {
    let Some(rotary) = tensor.known_rotary().filter(|rotary| rotary.axis == axis) else { return tensor.rotary.clone() };
    let span = rotary.span(tensor.shape[axis]).min(range.end).saturating_sub(range.start);
    if span == 0 {
        return None;
    }
    if !range.start.is_multiple_of(rotary.head_size) || !span.is_multiple_of(rotary.head_size) {
        return after_rearranging(tensor);
    }
    Some(RotaryRows::Known(rotary.spanning(span, range.len())).into())
}

/// The rows are known if parts with heads alike come first, as queries and keys come before values.
pub(in crate::rules) fn after_joining(parts: &[Tensor], axis: usize) -> Rows {
    let marked: Vec<&Tensor> = parts.iter().filter(|part| part.rotary.is_some()).collect();
    let unknown = after_rearranging(marked.first()?);
    let Some(first) = parts[0].known_rotary().filter(|first| first.axis == axis && first.heads.is_none()) else {
        return unknown;
    };
    let leading = &parts[..marked.len()];
    if leading.iter().any(|part| part.known_rotary() != Some(first)) {
        return unknown;
    }
    let len_of = |parts: &[Tensor]| parts.iter().map(|part| part.shape[axis]).sum();
    Some(RotaryRows::Known(first.spanning(len_of(leading), len_of(parts))).into())
}
