//! The listing for scripts.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use tensorkeep::{Checkpoint, Convention, Encoding, Stats, Value};

use super::{
    finite,
    measure::Row,
    quantization::{self, Total},
};
use crate::advice;

#[derive(Serialize)]
pub(super) struct Listing<'a> {
    format: Option<String>,
    convention: Option<Convention>,
    tensors: Vec<Entry<'a>>,
    ties: Vec<Vec<&'a str>>,
    quantization: Vec<Total>,
    #[serde(serialize_with = "as_json")]
    values: &'a Value,
    metadata: &'a BTreeMap<String, String>,
    python_classes: &'a [String],
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_finite: Option<Vec<&'a str>>,
}

fn as_json<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    value.as_json().serialize(serializer)
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    dtype: String,
    shape: &'a [usize],
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stored_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: &'a Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stats: Option<Summary<'a>>,
}

#[derive(Serialize)]
struct Summary<'a> {
    min: f64,
    max: f64,
    mean: f64,
    deviation: f64,
    zeros: u64,
    nans: u64,
    infinities: u64,
    first_nan: Option<&'a [usize]>,
    first_infinity: Option<&'a [usize]>,
    histogram: &'a [u64],
}

impl<'a> Summary<'a> {
    fn new(stats: &'a Stats) -> Self {
        let &Stats { min, max, mean, deviation, zeros, nans, infinities, ref histogram, .. } = stats;
        let (first_nan, first_infinity) = (stats.first_nan.as_deref(), stats.first_infinity.as_deref());
        Self { min, max, mean, deviation, zeros, nans, infinities, first_nan, first_infinity, histogram }
    }
}

impl<'a> Listing<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, rows: &'a [Row<'a>], has_stats: bool) -> Self {
        let entries = rows.iter().map(|Row { tensor, sha256, stats }| Entry {
            name: tensor.name(),
            dtype: tensor.dtype().to_string(),
            shape: tensor.shape(),
            bytes: tensor.byte_len(),
            id: tensor.id().map(|id| id.to_string()),
            encoding: tensor.encoding().map(Encoding::name),
            stored_bytes: tensor.encoding().map(Encoding::stored_bytes),
            sha256,
            stats: stats.as_ref().map(Summary::new),
        });
        Self {
            format: checkpoint.format().map(|format| format.to_string()),
            convention: checkpoint.convention(),
            tensors: entries.collect(),
            ties: checkpoint.ties(),
            quantization: quantization::totals(checkpoint),
            values: checkpoint.values(),
            metadata: checkpoint.metadata(),
            python_classes: checkpoint.python_classes(),
            warnings: checkpoint.warnings().iter().map(advice::warning_text).collect(),
            not_finite: has_stats.then(|| finite::faults(rows).map(|(name, _)| name).collect()),
        }
    }
}
