//! Making `config.json` true of weights that rules have changed.

use serde_json::{Map, Value};
use tensorkeep_core::{
    base::{DType, Result, decode_text, unsupported},
    io::Window,
};

use super::json_text::JsonText;
use crate::{
    checkpoint::Checkpoint,
    model::{Architecture, Outdated, side_files::parse_file},
};

/// `transformers` has called it `dtype` since 4.56, and still reads the older key.
const TYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];
const TYPE_NAMES: [(DType, &str); 4] =
    [(DType::F64, "float64"), (DType::F32, "float32"), (DType::F16, "float16"), (DType::BF16, "bfloat16")];
const QUANTIZATION_KEYS: [&str; 3] = ["quantization_config", "compression_config", "quantization"];
/// It names the file of weights, which now has the usual name.
const WEIGHTS_KEY: &str = "transformers_weights";

/// The configuration in `file`, for the weights as they are now. If it needs no change, it is `file` itself.
pub(super) fn updated(file: Window, weights: &Checkpoint) -> Result<Window> {
    let outdated = weights.model.outdated;
    let parsed = parse_file::<Value>(&file);
    let names_weights = parsed.as_ref().is_ok_and(|config| config.get(WEIGHTS_KEY).is_some());
    if outdated == Outdated::default() && !names_weights {
        return Ok(file);
    }
    let parsed = parsed?;
    let config = parsed.as_object().ok_or_else(|| unsupported!("it is not a JSON object").in_file(file.name()))?;

    let bytes = file.to_vec()?;
    let mut text = JsonText(decode_text(&bytes).into_owned().into_bytes());
    text.remove(&[], WEIGHTS_KEY);
    let new_type = main_type(weights).filter(|_| outdated.element_type || outdated.quantization);
    Edit { text: &mut text, outdated, new_type }.apply(&[], config);
    Ok(Window::memory(text.0))
}

struct Edit<'a> {
    text: &'a mut JsonText,
    outdated: Outdated,
    /// As JSON.
    new_type: Option<String>,
}

impl Edit<'_> {
    /// Edits the configuration at `path`, and those inside it, such as `text_config`.
    fn apply(&mut self, path: &[&str], config: &Map<String, Value>) {
        let model_type = config.get("model_type").and_then(Value::as_str);
        let is_main = path.is_empty() && model_type.is_some();

        if let Some(new_type) = &self.new_type {
            let is_unstated = TYPE_KEYS.iter().all(|key| config.get(*key).is_none_or(Value::is_null));
            for key in TYPE_KEYS {
                if config.get(key).is_some_and(Value::is_string) || (is_main && is_unstated) {
                    self.text.set(path, key, new_type);
                }
            }
        }
        if self.outdated.quantization {
            for key in QUANTIZATION_KEYS {
                self.text.remove(path, key);
            }
        }
        // Where the key must stay, `transformers` sees for itself that the two tensors differ.
        let must_stay = model_type.and_then(Architecture::of_transformers).is_some_and(|known| known.scales_if_tied);
        if self.outdated.tied_head && !must_stay && (is_main || config.contains_key("tie_word_embeddings")) {
            self.text.set(path, "tie_word_embeddings", "false");
        }

        for (key, inner) in config {
            if let Some(inner) = inner.as_object()
                && (key.ends_with("_config") || inner.contains_key("model_type"))
                && !QUANTIZATION_KEYS.contains(&key.as_str())
            {
                self.apply(&[path, &[key]].concat(), inner);
            }
        }
    }
}

/// The type that most weights have, of those that a model can be loaded as.
fn main_type(weights: &Checkpoint) -> Option<String> {
    let count = |dtype: DType| -> u64 {
        let of_type = weights.tensors().iter().filter(|tensor| tensor.dtype() == dtype);
        of_type.map(|tensor| tensor.element_count() as u64).sum()
    };
    let (most, name) = TYPE_NAMES.into_iter().map(|(dtype, name)| (count(dtype), name)).max()?;
    (most > 0).then(|| format!("\"{name}\""))
}
