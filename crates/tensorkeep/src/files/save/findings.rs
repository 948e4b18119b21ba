//! What to tell the caller of a save, whatever its format and place.

use crate::{
    base::Convention,
    checkpoint::{Checkpoint, Value, Warning},
    files::SaveOptions,
    formats::{Format, Omission, Saved},
};

pub(super) fn add(saved: &mut Saved, options: &SaveOptions, checkpoint: &Checkpoint, format: Format) {
    if options.values {
        saved.values = carried(&checkpoint.carried_values(), &saved.omitted);
        if checkpoint.has_values_outside_subtree() {
            saved.omitted.push(Omission::ValuesOutsideSubtree);
        }
    }
    if checkpoint.tensors().is_empty() {
        saved.warnings.push(Warning::NoTensors);
    }
    saved.warnings.extend(Warning::of_zeroed(&saved.zeroed));
    let has_matrices = checkpoint.tensors().iter().any(|tensor| tensor.shape().len() == 2);
    if format == Format::Burnpack && checkpoint.convention() == Some(Convention::PyTorch) && has_matrices {
        saved.warnings.push(Warning::PyTorchLayoutInBurnpack);
    }
}

/// The top-level keys of the values that were written.
fn carried(values: &Value, omitted: &[Omission]) -> Vec<String> {
    let is_too_large = |key: &str| omitted.contains(&Omission::LargeValue(key.into()));
    if omitted.contains(&Omission::Values) || is_too_large("") {
        return Vec::new();
    }
    if !values.is_empty() && !matches!(values.content(), Value::Map(_) | Value::List(_)) {
        return vec!["value".into()];
    }
    // A null only keeps a tensor's place, and a tensor among the values is written as one.
    let written = values.children().filter(|(_, value)| !matches!(value, Value::Null | Value::Tensor(_)));
    written.map(|(key, _)| key.into_owned()).filter(|key| !is_too_large(key)).collect()
}
