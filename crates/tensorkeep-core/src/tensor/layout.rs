//! What a tensor's axes and rows mean, and how that is known.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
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

/// What a norm multiplies by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NormScale {
    /// Its weight, as most do.
    Weight,
    /// One more than its weight, as Gemma's does in transformers.
    OnePlusWeight,
}

/// Why a model that doesn't say what it expects could still take a tensor's values as they are.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Assurance {
    #[default]
    None,
    /// Its writer calls its layer by this word. A model that does so too is taken to follow the writer.
    WrittenAs(Arc<str>),
    /// A rule said so, or made the values for the model.
    Stated,
}

/// All that is known of a tensor beyond its shape. Opening sets it, rules transform it, and saves record it.
///
/// Of most tensors nothing is known, and that takes no allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout(Option<Box<Facts>>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Facts {
    order: AxisOrder,
    rotary: Option<RotaryRows>,
    norm: Option<NormScale>,
    may_be_converted: bool,
    assurance: Assurance,
}

impl Layout {
    fn with(&self, change: impl FnOnce(&mut Facts)) -> Self {
        let mut facts = self.0.as_deref().cloned().unwrap_or_default();
        change(&mut facts);
        Self((facts != Facts::default()).then(|| facts.into()))
    }

    fn with_rotary(&self, rows: Option<RotaryRows>) -> Self {
        self.with(|facts| facts.rotary = rows)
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
            RotaryRows::Interleaved(_) | RotaryRows::Ordered(_) | RotaryRows::Unknown => None,
        }
    }

    /// Set for the weight of a norm that code bases are known to store in both ways.
    pub fn norm(&self) -> Option<NormScale> {
        self.0.as_ref()?.norm
    }

    /// Whether its writer changes the values of some architectures, and what it does to this one is unknown.
    pub fn may_be_converted(&self) -> bool {
        self.0.as_ref().is_some_and(|facts| facts.may_be_converted)
    }

    pub fn assurance(&self) -> &Assurance {
        self.0.as_ref().map_or(&Assurance::None, |facts| &facts.assurance)
    }

    pub fn set_order(&mut self, order: AxisOrder) {
        *self = self.with(|facts| facts.order = order);
    }

    pub fn set_rotary(&mut self, rows: RotaryRows) {
        *self = self.with_rotary(Some(rows));
    }

    pub fn set_norm(&mut self, norm: Option<NormScale>) {
        *self = self.with(|facts| facts.norm = norm);
    }

    pub fn set_may_be_converted(&mut self) {
        *self = self.with(|facts| facts.may_be_converted = true);
    }

    pub fn set_assurance(&mut self, assurance: Assurance) {
        *self = self.with(|facts| facts.assurance = assurance);
    }

    /// That of a matrix after it is transposed.
    pub fn transposed(&self) -> Self {
        self.with(|facts| {
            facts.order = AxisOrder::Transposed(facts.order.known().map(Orientation::transposed));
            if let Some(RotaryRows::Known(rotary) | RotaryRows::Interleaved(rotary)) = &mut facts.rotary {
                rotary.axis = usize::from(rotary.axis == 0);
            }
        })
    }

    /// After a reshape or a permutation, which is how rows are reordered without the `rotary` rule.
    pub fn rearranged(&self) -> Self {
        self.with_rotary(self.rotary().map(|_| RotaryRows::Unknown))
    }

    /// After the queries, keys and values along `axis` are gathered from their heads, or else interleaved by head.
    pub fn regrouped(&self, axis: usize, is_gathered: bool) -> Self {
        match self.rotary() {
            Some(RotaryRows::Interleaved(rotary)) if rotary.axis == axis && is_gathered => {
                self.with_rotary(Some(RotaryRows::Known(rotary)))
            }
            Some(RotaryRows::Known(rotary)) if rotary.axis == axis && !is_gathered && rotary.heads.is_some() => {
                self.with_rotary(Some(RotaryRows::Interleaved(rotary)))
            }
            _ => self.rearranged(),
        }
    }

    /// That of a `range` of an axis of `len`.
    pub fn sliced(&self, axis: usize, len: usize, range: Range<usize>) -> Self {
        if matches!(self.rotary(), Some(RotaryRows::Interleaved(rotary)) if rotary.axis == axis) {
            return self.rearranged();
        }
        let Some(rotary) = self.known_rotary().filter(|rotary| rotary.axis == axis) else { return self.clone() };
        let span = rotary.span(len).min(range.end).saturating_sub(range.start);
        if span == 0 {
            return self.with_rotary(None);
        }
        if !range.start.is_multiple_of(rotary.head_size) || !span.is_multiple_of(rotary.head_size) {
            return self.rearranged();
        }
        self.with_rotary(Some(RotaryRows::Known(rotary.spanning(span, range.len()))))
    }

    /// That of `parts`, end to end along `axis`.
    pub fn joined(parts: &[Tensor], axis: usize) -> Self {
        let Some(first) = parts.first() else { return Self::default() };
        first.layout.with(|facts| (facts.order, facts.rotary) = (joined_order(parts), joined_rotary(parts, axis)))
    }
}

impl Tensor {
    /// What its layer is called: `q_proj`, in `attention.q_proj.weight`.
    #[doc(hidden)]
    pub fn layer_word(&self) -> &str {
        self.name().rsplit('.').nth(1).unwrap_or(self.name())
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
