//! `--set` and `--unset`: of a value, a key of the metadata, or a key of a model's configuration.

use tensorkeep::{Checkpoint, Error, Format, Result, Value};

use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// Set the value at a dotted path, as in `epoch=3`; a key of the metadata, as in `metadata.author=Ada`; or one of
    /// `config.json`, as in `config.rope_theta=1e6`
    #[arg(long, value_name = "PATH=JSON", value_parser = parse_setting)]
    set: Vec<Setting>,

    /// Remove everything at or under a dotted path: values, tensors, or a key of the metadata or the config
    #[arg(long, value_name = "PATH")]
    unset: Vec<String>,
}

#[derive(Clone)]
struct Setting {
    path: String,
    text: String,
}

fn parse_setting(setting: &str) -> Result<Setting, &'static str> {
    let (path, text) = setting.split_once('=').filter(|(path, _)| !path.is_empty()).ok_or("expected PATH=JSON")?;
    Ok(Setting { path: path.into(), text: text.into() })
}

impl Settings {
    /// Makes the changes whose paths lie in `component`, which is empty but in a pipeline. Returns them in words.
    ///
    /// Paths are those that `inspect` shows, so this comes before any rule renames them.
    pub(crate) fn apply(&self, component: &str, checkpoint: &mut Checkpoint) -> Result<Vec<String>> {
        let inside = |path: &str| match component {
            "" => Some(path.to_owned()),
            _ => path.strip_prefix(component)?.strip_prefix('.').map(String::from),
        };
        let mut done = Vec::new();
        for path in self.unset.iter().filter_map(|path| inside(path)) {
            done.push(unset(checkpoint, &path)?);
        }
        for Setting { path, text } in &self.set {
            done.extend(inside(path).map(|path| set(checkpoint, &path, text)).transpose()?);
        }
        Ok(done)
    }

    pub(crate) fn count(&self) -> usize {
        self.set.len() + self.unset.len()
    }

    /// Whether there are some, and all are of the configuration.
    pub(crate) fn are_of_config(&self, checkpoint: &Checkpoint) -> bool {
        let mut paths = self.unset.iter().chain(self.set.iter().map(|setting| &setting.path));
        self.count() > 0 && paths.all(|path| config_key(checkpoint, path).is_some())
    }
}

/// Returns what it did, in words.
fn unset(checkpoint: &mut Checkpoint, path: &str) -> Result<String> {
    if let Some(key) = config_key(checkpoint, path) {
        checkpoint.unset_config(key)?;
        return Ok(format!("removed `{key}` from the configuration"));
    }
    if let Some(key) = metadata_key(checkpoint, path) {
        let missing = || Error::custom(format!("the metadata has no key `{key}`"));
        checkpoint.metadata_mut().remove(key).ok_or_else(missing)?;
        return Ok(format!("removed `{key}` from the metadata"));
    }
    let before = checkpoint.tensors().len();
    checkpoint.unset(path)?;
    Ok(match before - checkpoint.tensors().len() {
        0 => format!("removed `{path}`"),
        count => format!("removed `{path}`, with {}", terminal::Count(count, "tensor")),
    })
}

/// Returns what it did, in words.
fn set(checkpoint: &mut Checkpoint, path: &str, text: &str) -> Result<String> {
    if let Some(key) = config_key(checkpoint, path) {
        checkpoint.set_config(key, text)?;
        return Ok(format!("set `{key}` in the configuration"));
    }
    let (value, is_new) = (Value::from_json(text), checkpoint.values().get(path).is_none());
    // Other readers of safetensors see its metadata and none of our values, so that is where a new text goes.
    let is_new_text = is_new && matches!(value, Ok(Value::Text(_)) | Err(_)) && !has_parent(checkpoint, path);
    let shows_only_metadata = matches!(checkpoint.format(), Some(Format::Safetensors | Format::Sharded));
    if let Some(key) = metadata_key(checkpoint, path).or((is_new_text && shows_only_metadata).then_some(path)) {
        let text = if let Ok(Value::Text(unquoted)) = value { unquoted } else { text.into() };
        checkpoint.metadata_mut().insert(key.into(), text);
        return Ok(format!("set `{key}` in the metadata"));
    }
    let value = value.map_err(|error| {
        Error::custom(format!(
            "the value for `{path}`: {error}; a string needs quotes, as in --set '{path}=\"{text}\"'"
        ))
    })?;
    checkpoint.set_value(path, value)?;
    Ok(format!("{} `{path}`", if is_new { "added" } else { "changed" }))
}

fn has_parent(checkpoint: &Checkpoint, path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(parent, _)| checkpoint.values().get(parent).is_some())
}

/// The key of the metadata that `path` stands for. A value or a tensor that the path could mean comes first.
fn metadata_key<'p>(checkpoint: &Checkpoint, path: &'p str) -> Option<&'p str> {
    if checkpoint.values().get(path).is_some() || checkpoint.contains(path) {
        return None;
    }
    if checkpoint.metadata().contains_key(path) {
        return Some(path);
    }
    path.strip_prefix("metadata.").filter(|_| checkpoint.values().get("metadata").is_none())
}

/// The same for the configuration. A training checkpoint may have a `config` of its own.
fn config_key<'p>(checkpoint: &Checkpoint, path: &'p str) -> Option<&'p str> {
    let is_own = checkpoint.values().get("config").is_some() || checkpoint.metadata().contains_key(path);
    path.strip_prefix("config.").filter(|_| !is_own && !checkpoint.contains(path))
}
