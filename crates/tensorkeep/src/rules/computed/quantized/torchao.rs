//! torchao's tensor subclasses. Many have a `qdata` and a `scale`, so only the class tells what those mean.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use tensorkeep_core::base::{Result, unsupported};
use tensorkeep_formats::Value;

use crate::checkpoint::Checkpoint;

/// Those whose weight is `(qdata - zero_point) * scale`, in blocks of equal size.
const AFFINE_CLASSES: [&str; 2] = ["Float8Tensor", "Int8Tensor"];
/// In safetensors, this metadata lists the weights, and each weight's own name is the key of its description.
const NAMES_KEY: &str = "tensor_names";

/// Fails unless every one of the file's subclasses can be dequantized.
pub(super) fn check_classes(checkpoint: &Checkpoint) -> Result<()> {
    let pickled = checkpoint.contents.origin.python_classes.iter().filter(|class| class.starts_with("torchao."));
    let pickled = pickled.filter_map(|class| class.rsplit('.').next()).filter(|name| name.ends_with("Tensor"));
    let described = described_weights(checkpoint).into_iter().filter_map(|name| {
        let description: Json = serde_json::from_str(checkpoint.metadata().get(&name)?).ok()?;
        description["_type"].as_str().filter(|class| *class != "Tensor").map(String::from)
    });
    let classes: Vec<String> = pickled.map(String::from).chain(described).collect();
    match classes.iter().find(|class| !AFFINE_CLASSES.contains(&class.as_str())) {
        Some(class) => Err(unsupported!("it is quantized with torchao's `{class}`, which can't be dequantized")),
        None if classes.is_empty() => {
            Err(unsupported!("it is quantized with torchao, and its class is lost; use the file that torchao wrote"))
        }
        None => Ok(()),
    }
}

fn described_weights(checkpoint: &Checkpoint) -> BTreeSet<String> {
    checkpoint.metadata().get(NAMES_KEY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Removes what is left of the subclasses, torchao's and quanto's, once their weights are plain tensors.
pub(super) fn forget_classes(checkpoint: &mut Checkpoint) {
    let described = described_weights(checkpoint);
    let contents = &mut checkpoint.contents;
    if !described.is_empty() {
        for key in described.iter().map(String::as_str).chain([NAMES_KEY]) {
            contents.metadata.remove(key);
        }
    }
    if contents.origin.python_classes.iter().any(|class| is_quantizers(class)) {
        contents.origin.python_classes.retain(|class| !is_quantizers(class));
        // Its pickle would rebuild them.
        contents.origin.pickle = None;
        remove_objects(&mut contents.values);
    }
}

fn is_quantizers(class: &str) -> bool {
    class.starts_with("torchao.") || class.starts_with("optimum.quanto.")
}

fn remove_objects(value: &mut Value) {
    match value {
        Value::Map(entries) => {
            entries.retain(|(_, entry)| !matches!(entry, Value::Object { class, .. } if is_quantizers(class)));
            entries.iter_mut().for_each(|(_, entry)| remove_objects(entry));
        }
        Value::List(items) => items.iter_mut().for_each(remove_objects),
        Value::Object { content, .. } => remove_objects(content),
        _ => {}
    }
}
