//! Filling the gaps in what is known of which way round matrices lie.
//!
//! An oblong matrix shows it by its shape. A square one fits either way, and the wrong way gives wrong outputs with no
//! error. So it follows the nearest of its neighbours that show theirs, and only if they all agree. Loads, inference and
//! merges differ in what they count as a neighbour, and share the rest.

use core::hash::Hash;

use hashbrown::HashMap;
use tensorkeep_core::tensor::{Orientation, Tensor};

/// What the witnesses of one scope say together.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict<V> {
    Silent,
    Agreed(V),
    Split,
}

impl<V> Verdict<V> {
    pub(crate) fn agreed(self) -> Option<V> {
        match self {
            Self::Agreed(value) => Some(value),
            Self::Silent | Self::Split => None,
        }
    }
}

/// Hears witnesses by scope `S`, such as a module's path. Each shows a `V`, such as an [`Orientation`].
pub(crate) struct Jury<S, V>(HashMap<S, Verdict<V>>);

impl<S: Hash + Eq, V: Copy + PartialEq> Jury<S, V> {
    pub(crate) fn new() -> Self {
        Self(HashMap::new())
    }

    /// Notes what something other than a matrix shows, such as a name or a file's convention.
    pub(crate) fn hear(&mut self, scope: S, shown: V) {
        let verdict = self.0.entry(scope).or_insert(Verdict::Agreed(shown));
        if *verdict != Verdict::Agreed(shown) {
            *verdict = Verdict::Split;
        }
    }

    /// Notes what `matrix` shows. A rule that transposed it may have overlooked its square neighbours, so then it
    /// leaves them in doubt.
    pub(crate) fn hear_matrix(&mut self, scope: S, matrix: &Tensor, shown: V) {
        if matrix.layout.order().is_transposed() {
            self.0.insert(scope, Verdict::Split);
        } else {
            self.hear(scope, shown);
        }
    }

    /// That of the first of `scopes` which has any witness.
    pub(crate) fn verdict(&self, scopes: impl IntoIterator<Item = S>) -> Verdict<V> {
        scopes.into_iter().find_map(|scope| self.0.get(&scope).copied()).unwrap_or(Verdict::Silent)
    }
}

impl<S: Hash + Eq> Jury<S, Orientation> {
    /// The orientation of a square matrix. What is known of the matrix itself comes first, and so does "unknown".
    pub(crate) fn judge(&self, matrix: &Tensor, scopes: impl IntoIterator<Item = S>) -> Verdict<Orientation> {
        let order = matrix.layout.order();
        match order.known() {
            Some(known) => Verdict::Agreed(known),
            None if order.is_transposed() => Verdict::Split,
            None => self.verdict(scopes),
        }
    }
}

/// The orientation that an oblong weight shows by the length of its bias.
pub(crate) fn shown_by_bias(weight: &Tensor, bias: &Tensor) -> Option<Orientation> {
    match (weight.shape(), bias.shape()) {
        ([rows, columns], _) if rows == columns => None,
        ([rows, _], [outputs]) if outputs == rows => Some(Orientation::OutIn),
        ([_, columns], [outputs]) if outputs == columns => Some(Orientation::InOut),
        _ => None,
    }
}
