//! Which tensors a cast takes.

use alloc::{string::String, vec::Vec};
use core::{fmt, ops::Not};

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{DType, Result},
    tensor::Tensor,
};
use tensorkeep_formats::Value;

use super::pattern::Pattern;
use crate::model::training_state::TrainingState;

/// A cast of some tensors. A plain [`DType`] converts to a cast of all of the model's.
///
/// A training run's state is left alone, unless a [pattern](Self::matching) names it: an optimizer's moments, a
/// scheduler, random states and counters.
///
/// Floats round to the nearest, ties to even, exactly as in PyTorch. Reading a tensor that the cast makes overflow, or
/// turns mostly to zero, is an error unless that is [allowed](crate::Allow::LossyCast).
///
/// ```
/// # use tensorkeep::{Cast, DType, Rules};
/// let rules = Rules::new().cast(Cast::to(DType::BF16).floats_only().spare_norms());
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cast {
    pub(super) to: DType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    from: Option<DType>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) matching: Option<Pattern>,
    #[serde(default, skip_serializing_if = "Not::not")]
    floats_only: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    spare_norms: bool,
}

impl Cast {
    /// A cast of the model's tensors to `dtype`.
    pub fn to(dtype: DType) -> Self {
        Self { to: dtype, from: None, matching: None, floats_only: false, spare_norms: false }
    }

    /// Takes only tensors of this type.
    #[must_use]
    pub fn only_from(self, dtype: DType) -> Self {
        Self { from: Some(dtype), ..self }
    }

    /// Takes only tensors whose names match.
    #[must_use]
    pub fn matching(self, pattern: impl Into<Pattern>) -> Self {
        Self { matching: Some(pattern.into()), ..self }
    }

    /// Leaves integers, booleans and complex numbers alone.
    #[must_use]
    pub fn floats_only(self) -> Self {
        Self { floats_only: true, ..self }
    }

    /// Leaves alone each layer that has a `running_mean` or a `gamma`, or whose `weight` is a vector.
    #[must_use]
    pub fn spare_norms(self) -> Self {
        Self { spare_norms: true, ..self }
    }

    /// Whether the cast takes each of the tensors.
    pub(super) fn select<'a>(
        &self,
        tensors: impl Iterator<Item = &'a Tensor> + Clone,
        values: &Value,
    ) -> Result<Vec<bool>> {
        let matcher = self.matching.as_ref().map(Pattern::compile).transpose()?;
        let layer = |tensor: &'a Tensor| tensor.name().rsplit_once('.').unwrap_or(("", tensor.name()));
        let marks_norm = |tensor: &&'a Tensor| match layer(tensor).1 {
            "weight" => tensor.shape.len() == 1,
            field => field == "gamma" || field == "running_mean",
        };
        let spared: HashSet<_> =
            tensors.clone().filter(|_| self.spare_norms).filter(marks_norm).map(|t| layer(t).0).collect();
        // A cast from one integer or complex type is there to get rid of that type, which a format may lack.
        let spares_state = matcher.is_none() && self.from.is_none_or(DType::is_float);
        let state = spares_state.then(|| TrainingState::of(values));
        let takes = |tensor: &'a Tensor| {
            self.from.is_none_or(|from| tensor.dtype == from)
                && !state.as_ref().is_some_and(|state| state.has(tensor))
                && (tensor.dtype.is_float() || !self.floats_only)
                && !spared.contains(layer(tensor).0)
                && matcher.as_ref().is_none_or(|matcher| matcher.matches(tensor.name()))
        };
        Ok(tensors.map(takes).collect())
    }
}

impl From<DType> for Cast {
    fn from(dtype: DType) -> Self {
        Self::to(dtype)
    }
}

/// As Rust code.
impl fmt::Display for Cast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = [
            self.from.map(|from| alloc::format!(".only_from(DType::{from:?})")),
            self.matching.as_ref().map(|pattern| alloc::format!(".matching({pattern})")),
            self.floats_only.then(|| ".floats_only()".into()),
            self.spare_norms.then(|| ".spare_norms()".into()),
        ];
        write!(f, "Cast::to(DType::{:?}){}", self.to, calls.into_iter().flatten().collect::<String>())
    }
}
