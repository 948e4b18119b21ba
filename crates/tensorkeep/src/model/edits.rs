//! Changing a model's configuration, as its user asks.

use serde_json::Value as Json;
use tensorkeep_core::base::{Result, invalid};

use super::{Config, Model};

/// A change to one key of `config.json`.
#[derive(Clone)]
pub(crate) struct Edit {
    /// Its dotted path.
    pub(crate) key: String,
    /// What the file has, which is null if it lacks the key.
    pub(crate) old: Json,
    /// As JSON, spelled as it was given. `None` removes the key.
    pub(crate) new: Option<String>,
}

impl Model {
    pub(crate) fn edit_config(&mut self, key: &str, new: Option<&str>) -> Result<()> {
        let config = self.needed_config()?.filter(|config| config.json.is_object());
        let config = config.ok_or_else(|| invalid!("it has no `config.json` to change"))?;
        let mut json = config.json.clone();
        let mut path: Vec<&str> = key.split('.').collect();
        let name = path.pop().unwrap_or_default();
        let section = path.iter().try_fold(&mut json, |json, part| json.get_mut(part)).and_then(Json::as_object_mut);
        let section = section.filter(|_| !name.is_empty());
        let section = section.ok_or_else(|| invalid!("its config has no parent object for `{key}`"))?;
        let old = match new.map(serde_json::from_str::<Json>) {
            Some(Ok(value)) => section.insert(name.into(), value).unwrap_or_default(),
            Some(Err(error)) => {
                return Err(invalid!("the value for `{key}` is not JSON, where a string needs quotes: {error}"));
            }
            None => section.remove(name).ok_or_else(|| invalid!("its config has no `{key}`"))?,
        };

        // A quantizer's own files may have added settings.
        let (mut edited, own) = (Config::from_json(json), Config::from_json(config.json.clone()).quantization);
        for (key, value) in config.quantization.iter().filter(|(key, _)| !own.contains_key(*key)) {
            edited.quantization.entry(key).or_insert_with(|| value.clone());
        }
        self.config = Some(Ok(edited.into()));
        self.edits.push(Edit { key: key.into(), old, new: new.map(String::from) });
        Ok(())
    }
}
