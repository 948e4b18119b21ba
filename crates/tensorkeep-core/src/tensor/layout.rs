//! What a tensor's axes and rows mean, and how that is known.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::Tensor;
use crate::base::{Convention, Rotary, RotaryRows};

/// The axes of a linear layer's weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Orientation {
    /// `[out, in]`, as in PyTorch.
    OutIn,
    /// `[in, out]`, as in Burn.
    InOut,
}

impl Orientation {
    fn transposed(self) -> Self {
        match self {
            Self::OutIn => Self::InOut,
            Self::InOut => Self::OutIn,
        }
    }
}

impl From<Convention> for Orientation {
    fn from(convention: Convention) -> Self {
        match convention {
            Convention::PyTorch => Self::OutIn,
            Convention::Burn => Self::InOut,
        }
    }
}

/// What is known of a matrix's orientation, and from where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AxisOrder {
    /// Nothing but its checkpoint's convention speaks for it, and that has exceptions, such as GPT-2's `Conv1D`.
    #[default]
    Unstated,
    /// The model or the framework that saved it had it so.
    Saved(Orientation),
    /// A rule said so.
    Stated(Orientation),
    /// A rule transposed it, so its checkpoint's convention no longer speaks for it. What it is now is known if what
    /// it was before was.
    Transposed(Option<Orientation>),
}

impl AxisOrder {
    pub fn known(self) -> Option<Orientation> {
        match self {
            Self::Unstated => None,
            Self::Saved(orientation) | Self::Stated(orientation) => Some(orientation),
            Self::Transposed(orientation) => orientation,
        }
    }

    pub fn is_transposed(self) -> bool {
        matches!(self, Self::Transposed(_))
    }
}

/// All that is known of a tensor beyond its shape. Opening sets it, rules transform it, and saves record it.
///
/// Of most tensors nothing is known, and that takes no allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout(Option<Box<Facts>>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Facts {
    order: AxisOrder,
    rotary: Option<RotaryRows>,
}

impl Layout {
    fn new(order: AxisOrder, rotary: Option<RotaryRows>) -> Self {
        let facts = Facts { order, rotary };
        Self((facts != Facts::default()).then(|| facts.into()))
    }

    pub fn order(&self) -> AxisOrder {
        self.0.as_ref().map_or(AxisOrder::Unstated, |facts| facts.order)
    }

    /// Set if the tensor is known to make queries or keys for a rotary encoding.
    pub fn rotary(&self) -> Option<RotaryRows> {
        self.0.as_ref()?.rotary
    }

    /// How its rotary rows lie, if it has such and that is known.
    pub fn known_rotary(&self) -> Option<Rotary> {
        match self.rotary()? {
            RotaryRows::Known(rotary) => Some(rotary),
            RotaryRows::Unknown => None,
        }
    }

    pub fn set_order(&mut self, order: AxisOrder) {
        *self = Self::new(order, self.rotary());
    }

    pub fn set_rotary(&mut self, rows: RotaryRows) {
        *self = Self::new(self.order(), Some(rows));
    }

    /// That of a matrix after it is transposed.
    pub fn transposed(&self) -> Self {
        let order = AxisOrder::Transposed(self.order().known().map(Orientation::transposed));
        match self.known_rotary() {
            Some(rotary) => Self::new(order, Some(RotaryRows::Known(rotary.axis(usize::from(rotary.axis == 0))))),
            None => Self::new(order, self.rotary()),
        }
    }

    /// After a reshape or a permutation, which is how rows are reordered without the `rotary` rule.
    pub fn rearranged(&self) -> Self {
        Self::new(self.order(), self.rotary().map(|_| RotaryRows::Unknown))
    }

    /// That of a `range` of an axis of `len`.
    pub fn sliced(&self, axis: usize, len: usize, range: Range<usize>) -> Self {
        let Some(rotary) = self.known_rotary().filter(|rotary| rotary.axis == axis) else { return self.clone() };
        let span = rotary.span(len).min(range.end).saturating_sub(range.start);
        if span == 0 {
            return Self::new(self.order(), None);
        }
        if !range.start.is_multiple_of(rotary.head_size) || !span.is_multiple_of(rotary.head_size) {
            return self.rearranged();
        }
        Self::new(self.order(), Some(RotaryRows::Known(rotary.spanning(span, range.len()))))
    }

    /// That of `parts`, end to end along `axis`.
    pub fn joined(parts: &[Tensor], axis: usize) -> Self {
        Self::new(joined_order(parts), joined_rotary(parts, axis))
    }
}

fn joined_order(parts: &[Tensor]) -> AxisOrder {
    let orders = || parts.iter().map(|part| part.layout.order());
    let first = orders().next().unwrap_or_default();
    if orders().all(|order| order == first) {
        return first;
    }
    match first.known() {
        Some(known) if orders().all(|order| order.known() == Some(known)) => AxisOrder::Stated(known),
        _ if orders().any(AxisOrder::is_transposed) => AxisOrder::Transposed(None),
        _ => AxisOrder::Unstated,
    }
}

/// The rows are known if parts with heads alike come first, as queries and keys come before values.
fn joined_rotary(parts: &[Tensor], axis: usize) -> Option<RotaryRows> {
    let rotated: Vec<&Tensor> = parts.iter().filter(|part| part.layout.rotary().is_some()).collect();
    if rotated.is_empty() {
        return None;
    }
    let leading = &parts[..rotated.len()];
    let first = parts[0].layout.known_rotary().filter(|first| first.axis == axis && first.heads.is_none());
    let Some(first) = first.filter(|&first| leading.iter().all(|part| part.layout.known_rotary() == Some(first)))
    else {
        return Some(RotaryRows::Unknown);
    };
    let len_of = |parts: &[Tensor]| parts.iter().map(|part| part.shape[axis]).sum();
    Some(RotaryRows::Known(first.spanning(len_of(leading), len_of(parts))))
}
