//! The two orders in which attention heads keep their features for rotary position encodings.

use core::fmt;

use serde::{Deserialize, Serialize};

/// Which two features of an attention head a rotary position encoding turns together.
///
/// Query and key weights of one order fit a model of the other by shape, and give it wrong outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RotaryOrder {
    /// Features 0 and 1, 2 and 3, and so on: Meta's Llama, GGUF's `llama`, and Burn's `RotaryEncoding`.
    Pairs,
    /// Each feature of the first half with its like in the second: most models of transformers.
    Halves,
}

impl RotaryOrder {
    #[doc(hidden)]
    pub fn other(self) -> Self {
        if self == Self::Pairs { Self::Halves } else { Self::Pairs }
    }
}

impl fmt::Display for RotaryOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pairs => "pairs",
            Self::Halves => "halves",
        })
    }
}

/// Where a tensor's attention heads lie, and the order that `Rules::rotary` gives their rows.
///
/// ```
/// # use tensorkeep::{Rotary, Rules};
/// // From transformers' Llama to Meta's.
/// let rules = Rules::new().rotary("*.{q,k}_proj.*", Rotary::to_pairs(128));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Rotary {
    #[doc(hidden)]
    pub order: RotaryOrder,
    #[doc(hidden)]
    pub head_size: usize,
    /// How many rows at the start of each head are rotated, if not all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub rotated: Option<usize>,
    /// How many heads at the start of the axis are rotated, if not all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub heads: Option<usize>,
    #[doc(hidden)]
    pub axis: usize,
}

impl Rotary {
    #[doc(hidden)]
    pub fn new(order: RotaryOrder, head_size: usize) -> Self {
        Self { order, head_size, rotated: None, heads: None, axis: 0 }
    }

    /// From halves to neighbouring pairs, in heads of `head_size` rows.
    pub fn to_pairs(head_size: usize) -> Self {
        Self::new(RotaryOrder::Pairs, head_size)
    }

    /// From neighbouring pairs to halves, in heads of `head_size` rows.
    pub fn to_halves(head_size: usize) -> Self {
        Self::new(RotaryOrder::Halves, head_size)
    }

    /// Moves only the first `rows` of each head, for a model that leaves the others unrotated.
    pub fn rotated(self, rows: usize) -> Self {
        Self { rotated: Some(rows).filter(|&rows| rows != self.head_size), ..self }
    }

    /// Moves only the first `count` heads, for a fused tensor whose values follow its queries and keys.
    pub fn heads(self, count: usize) -> Self {
        Self { heads: Some(count), ..self }
    }

    /// Finds the heads along this axis and not along the first, as in a weight that is `[in, out]`.
    pub fn axis(self, axis: usize) -> Self {
        Self { axis, ..self }
    }

    /// The same heads in the other order.
    #[doc(hidden)]
    pub fn reversed(self) -> Self {
        Self { order: self.order.other(), ..self }
    }

    /// How many rows of each head are rotated.
    #[doc(hidden)]
    pub fn rotated_rows(&self) -> usize {
        self.rotated.unwrap_or(self.head_size)
    }

    /// How many rows from the start of an axis of `len` belong to rotated heads.
    #[doc(hidden)]
    pub fn span(&self, len: usize) -> usize {
        self.heads.map_or(len, |heads| heads.saturating_mul(self.head_size))
    }

    /// The same, with its heads in the first `span` rows of an axis of `len`.
    #[doc(hidden)]
    pub fn spanning(self, span: usize, len: usize) -> Self {
        Self { heads: span.checked_div(self.head_size).filter(|_| span < len), ..self }
    }

    /// Whether whole heads with an even number of rotated rows fit an axis of `len`.
    #[doc(hidden)]
    pub fn fits(&self, len: usize) -> bool {
        let (span, rotated) = (self.span(len), self.rotated_rows());
        let is_head = rotated > 0 && rotated.is_multiple_of(2) && rotated <= self.head_size;
        is_head && span <= len && span.is_multiple_of(self.head_size)
    }
}

/// As Rust code.
impl fmt::Display for Rotary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rotary::to_{}({})", self.order, self.head_size)?;
        if let Some(rows) = self.rotated {
            write!(f, ".rotated({rows})")?;
        }
        if let Some(count) = self.heads {
            write!(f, ".heads({count})")?;
        }
        if self.axis != 0 {
            write!(f, ".axis({})", self.axis)?;
        }
        Ok(())
    }
}

/// What is known of a tensor that makes queries or keys for a rotary encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RotaryRows {
    /// Its heads lie so, and are in this order now.
    Known(Rotary),
    /// It has each head's query, key and value rows together, and would lie so once those were gathered.
    Interleaved(Rotary),
    /// They are in this order, and the size of its heads is unknown.
    Ordered(RotaryOrder),
    /// Its architecture is not a known one, or rules have moved its rows in some way of their own.
    Unknown,
}

impl RotaryRows {
    /// The same if a tensor of this shape can have such rows, and otherwise unknown.
    pub fn fitted_to(self, shape: &[usize]) -> Self {
        match self {
            Self::Known(rotary) | Self::Interleaved(rotary)
                if shape.get(rotary.axis).is_some_and(|&len| rotary.fits(len)) =>
            {
                self
            }
            Self::Ordered(_) => self,
            _ => Self::Unknown,
        }
    }
}
