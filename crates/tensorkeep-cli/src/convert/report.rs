//! What a conversion did, for scripts.

use std::path::Path;

use serde::Serialize;
use tensorkeep::{Checkpoint, ConvertedTensor, DType, GgufTensor, ModelFolder, Saved, Warning, text::display_name};

use crate::{account, advice};

#[derive(Serialize)]
pub(super) struct Report<'a> {
    output: String,
    dry_run: bool,
    bytes: u64,
    tensors: Vec<Entry<'a>>,
    dropped: Vec<&'a String>,
    idle_rules: Vec<&'a String>,
    values: &'a [String],
    values_left_behind: &'a [String],
    omitted: Vec<String>,
    decoded: &'a [String],
    overflows: u64,
    side_files: &'a [String],
    config_keys: &'a [String],
    left_behind: &'a [String],
    removed: &'a [String],
    gguf_tensors: Vec<Stored<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Stored<'a> {
    name: &'a str,
    stored_as: &'a str,
    bytes: u64,
    error: Option<f32>,
}

impl<'a> From<&'a GgufTensor> for Stored<'a> {
    fn from(tensor: &'a GgufTensor) -> Self {
        Self { name: &tensor.name, stored_as: &tensor.stored_as, bytes: tensor.bytes, error: tensor.error }
    }
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    component: &'a str,
    name: &'a str,
    dtype: DType,
    shape: &'a [usize],
    sources: &'a [String],
    changes: Vec<&'static str>,
}

impl<'a> From<&'a ConvertedTensor> for Entry<'a> {
    fn from(tensor: &'a ConvertedTensor) -> Self {
        let ConvertedTensor { name, dtype, shape, .. } = tensor;
        Self { component: "", name, dtype: *dtype, shape, sources: &[], changes: vec!["computed"] }
    }
}

impl<'a> Report<'a> {
    pub(super) fn new(output: &Path, dry_run: bool, model: &'a ModelFolder, saved: &'a Saved) -> Self {
        let changes = || model.components().map(|(_, weights)| weights.changes());
        let warnings = model.components().flat_map(|(_, weights)| weights.warnings()).chain(&saved.warnings);
        let tensors = if saved.converted.is_empty() {
            model.components().flat_map(|(name, weights)| entries(name, weights)).collect()
        } else {
            saved.converted.iter().map(Entry::from).collect()
        };
        Self {
            output: display_name(output),
            dry_run,
            bytes: saved.bytes,
            tensors,
            dropped: changes().flat_map(|changes| &changes.dropped).collect(),
            idle_rules: changes().flat_map(|changes| &changes.idle_rules).collect(),
            values: &saved.values,
            values_left_behind: &saved.values_left_behind,
            omitted: saved
                .warnings
                .iter()
                .filter(|warning| is_omission(warning))
                .map(|warning| format!("{warning:#}"))
                .collect(),
            decoded: &saved.decoded,
            overflows: saved.overflows,
            side_files: &saved.side_files,
            config_keys: &saved.config_keys,
            left_behind: &saved.left_behind,
            removed: &saved.removed,
            gguf_tensors: saved.gguf_tensors.iter().map(Stored::from).collect(),
            warnings: warnings.map(advice::warning_text).collect(),
        }
    }
}

fn is_omission(warning: &Warning) -> bool {
    use Warning::{ArraysLost, IdsLost, LargeValue, MetadataLost, UnnamedTensors, ValuesLost};
    matches!(
        warning,
        ArraysLost { .. } | IdsLost | LargeValue { .. } | MetadataLost | UnnamedTensors { .. } | ValuesLost
    )
}

fn entries<'a>(component: &'a str, weights: &'a Checkpoint) -> impl Iterator<Item = Entry<'a>> {
    weights.changes().tensors.iter().zip(weights.tensors()).map(move |(change, tensor)| Entry {
        component,
        name: tensor.name(),
        dtype: tensor.dtype(),
        shape: tensor.shape(),
        sources: &change.sources,
        changes: account::fates(change),
    })
}
