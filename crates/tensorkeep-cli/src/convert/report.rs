//! What a conversion did, for scripts. Its fields are a promise: add to them, and change none.

use std::path::Path;

use serde::Serialize;
use tensorkeep::{Checkpoint, DType, Saved, text::display_name};

use crate::{account, terminal};

#[derive(Serialize)]
pub(super) struct Report<'a> {
    output: String,
    dry_run: bool,
    bytes: u64,
    tensors: Vec<Entry<'a>>,
    dropped: &'a [String],
    idle_rules: &'a [String],
    omitted: Vec<String>,
    decoded: &'a [String],
    overflows: u64,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    dtype: DType,
    shape: &'a [usize],
    sources: &'a [String],
    changes: Vec<&'static str>,
}

impl<'a> Report<'a> {
    pub(super) fn new(output: &Path, dry_run: bool, result: &'a Checkpoint, saved: &'a Saved) -> Self {
        let changes = result.changes();
        let entries = changes.tensors.iter().zip(result.tensors()).map(|(change, tensor)| Entry {
            name: tensor.name(),
            dtype: tensor.dtype(),
            shape: tensor.shape(),
            sources: &change.sources,
            changes: account::fates(change),
        });
        Self {
            output: display_name(output),
            dry_run,
            bytes: saved.bytes,
            tensors: entries.collect(),
            dropped: &changes.dropped,
            idle_rules: &changes.idle_rules,
            omitted: saved.omitted.iter().map(ToString::to_string).collect(),
            decoded: &saved.decoded,
            overflows: saved.overflows,
            warnings: terminal::take_warnings(),
        }
    }
}
