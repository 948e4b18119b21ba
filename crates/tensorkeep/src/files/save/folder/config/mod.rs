//! Making `config.json` true of the weights that it is saved with, or refusing where that has no one answer.
//!
//! There are hundreds of architectures, so little is assumed of any. A configuration is taken to be true of the weights
//! that it came with, and each difference from those must be explained by a key. Weights that came otherwise, or
//! unchanged, are measured only if their architecture is in the table.

mod comparison;
mod heads;
mod json_text;
mod layers;
mod names;
mod settings;
mod sizes;

use serde_json::{Map, Value};
use tensorkeep_core::{
    base::{DType, Result, Warning, decode_text, unsupported},
    io::Window,
};

use self::{comparison::Comparison, json_text::JsonText, settings::Settings};
use crate::{
    checkpoint::Checkpoint,
    model::{Architecture, Config, Declared, Edit, Outdated, side_files::parse_file},
};

/// `transformers` has called it `dtype` since 4.56, and still reads the older key.
const TYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];
const TYPE_NAMES: [(DType, &str); 4] =
    [(DType::F64, "float64"), (DType::F32, "float32"), (DType::F16, "float16"), (DType::BF16, "bfloat16")];
const QUANTIZATION_KEYS: [&str; 3] = ["quantization_config", "compression_config", "quantization"];

/// Its error says how the weights and the configuration disagree.
type Verdict = std::result::Result<(), Warning>;

fn mismatch(problem: String) -> Verdict {
    Err(Warning::ConfigMismatch { problem })
}

pub(in crate::files::save) struct Updated {
    pub(in crate::files::save) content: Window,
    /// The keys that were changed to match the tensors.
    pub(in crate::files::save) followed: Vec<String>,
    pub(in crate::files::save) moves_layers: bool,
    pub(in crate::files::save) mismatch: Option<Warning>,
}

/// The configuration in `file`, for the weights as they are now. `moves_weights` says that they get their usual name.
pub(in crate::files::save) fn updated(file: Window, weights: &Checkpoint, moves_weights: bool) -> Result<Updated> {
    let (mut outdated, stated) = (weights.model.outdated, &weights.model.edits[..]);
    let (mut edits, mut mismatch, mut moves_layers) = (Vec::new(), None, false);
    if let Some(config) = weights.model.config().filter(|config| config.declared != Declared::Nothing) {
        let comparison = Comparison::new(weights, weights.model.described.as_ref());
        let mut settings = Settings::new(config, stated);
        mismatch = follow(&comparison, &mut settings).err();
        outdated.tied_head |= heads::is_untied(&comparison);
        moves_layers = layers::are_moved(&comparison);
        edits = settings.followed;
    }
    let followed = edits.iter().map(|edit| edit.key.clone()).collect();

    let parsed = parse_file::<Value>(&file);
    if let Some(old) = parsed.as_ref().ok().and_then(|config| config.get(Config::WEIGHTS_KEY)).filter(|_| moves_weights)
    {
        edits.push(Edit { key: Config::WEIGHTS_KEY.into(), old: old.clone(), new: None });
    }
    if outdated == Outdated::default() && edits.is_empty() && stated.is_empty() {
        return Ok(Updated { content: file, followed, moves_layers, mismatch });
    }
    let parsed = parsed?;
    let config = parsed.as_object().ok_or_else(|| unsupported!("it is not a JSON object").in_file(file.name()))?;

    let mut text = JsonText(decode_text(&file.to_vec()?).into_owned().into_bytes());
    let new_type = main_type(weights).filter(|_| outdated.element_type || outdated.quantization);
    Renewal { text: &mut text, outdated, new_type }.apply(&[], config);
    for Edit { key, new, .. } in stated.iter().chain(&edits) {
        let mut path: Vec<&str> = key.split('.').collect();
        let last = path.pop().unwrap_or_default();
        match new {
            Some(new) => text.set(&path, last, new),
            None => text.remove(&path, last),
        }
    }
    Ok(Updated { content: Window::memory(text.0), followed, moves_layers, mismatch })
}

/// Checks weights that come alone against the configuration in the folder that they go to, which is not theirs to change.
pub(super) fn check_against(file: &Window, weights: &Checkpoint) -> Verdict {
    let config = parse_file(file).map(Config::from_json).unwrap_or_default();
    if config.declared == Declared::Nothing {
        return Ok(());
    }
    if let Some(other) = config.json[Config::WEIGHTS_KEY].as_str() {
        return mismatch(format!("the folder's `{}` names other weights, `{other}`", Config::WEIGHTS_KEY));
    }
    let mut settings = Settings::new(&config, &[]);
    follow(&Comparison::new(weights, None), &mut settings)?;
    match settings.followed.first() {
        Some(Edit { key, old, new }) => {
            mismatch(format!("the folder's `{key}` is {old}, but theirs is {}", new.as_deref().unwrap_or_default()))
        }
        None => Ok(()),
    }
}

fn follow(comparison: &Comparison<'_>, settings: &mut Settings<'_>) -> Verdict {
    names::check_framework(comparison.weights, settings.config)?;
    // Whoever names another class has changed the weights to suit it.
    let absolute = settings.changes_class().then(|| Comparison::new(comparison.weights, None));
    let comparison = absolute.as_ref().unwrap_or(comparison);
    names::check_kept(comparison, settings.config)?;
    let removed = layers::follow(comparison, settings)?;
    sizes::follow_vocabulary(comparison, settings)?;
    let new_head = heads::follow(comparison, settings)?;
    sizes::check(comparison, settings, new_head)?;
    comparison.check_complete(settings, &removed, new_head)
}

/// Changes what a cast, a dequantization or a merge has made untrue.
struct Renewal<'a> {
    text: &'a mut JsonText,
    outdated: Outdated,
    /// As JSON.
    new_type: Option<String>,
}

impl Renewal<'_> {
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
