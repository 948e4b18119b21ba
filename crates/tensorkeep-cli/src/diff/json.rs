//! The findings for scripts.

use serde::Serialize;
use tensorkeep::{DType, Diff, Distance, Tensor, TensorDiff};

use super::word_for;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    same: usize,
    different: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    difference: &'static str,
    a: Option<Side<'a>>,
    b: Option<Side<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameter: Option<&'a str>,
    #[serde(flatten)]
    errors: Option<Errors>,
}

#[derive(Serialize)]
struct Side<'a> {
    name: &'a str,
    dtype: DType,
    shape: &'a [usize],
}

#[derive(Serialize)]
struct Errors {
    relative_change: f64,
    norm_ratio: f64,
    max_absolute: f64,
    max_relative: f64,
    cosine: f64,
    outside: u64,
    a_nans: u64,
    b_nans: u64,
}

impl<'a> Report<'a> {
    pub(super) fn new(diff: &'a Diff) -> Self {
        Self { same: diff.same, different: diff.different.iter().map(Entry::new).collect() }
    }
}

impl<'a> Entry<'a> {
    fn new(diff: &'a TensorDiff) -> Self {
        let side = |tensor: &'a Tensor| Side { name: tensor.name(), dtype: tensor.dtype(), shape: tensor.shape() };
        Self {
            difference: word_for(diff.difference),
            a: diff.first.as_ref().map(side),
            b: diff.second.as_ref().map(side),
            parameter: diff.parameter.as_deref(),
            errors: diff.distance.map(Errors::new),
        }
    }
}

impl Errors {
    fn new(distance: Distance) -> Self {
        let Distance { relative_change, norm_ratio, max_absolute, max_relative, cosine, outside, .. } = distance;
        let (a_nans, b_nans) = (distance.first_nans, distance.second_nans);
        Self { relative_change, norm_ratio, max_absolute, max_relative, cosine, outside, a_nans, b_nans }
    }
}
