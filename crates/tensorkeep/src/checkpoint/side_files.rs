//! The files beside a checkpoint's weights: its configuration, and what a merged adapter brings in place of the base's.

use serde_json::Value as Json;
use tensorkeep_core::{base::Result, io::Folder};

use super::Checkpoint;
use crate::{
    model::{
        library_files::{self, TOKENIZER_CONFIG, is_chat_template, is_input_setting, is_tokenizer_file, is_vocabulary},
        side_files::read_json,
    },
    rules::Rule,
};

impl Checkpoint {
    /// Sets a key of the model's `config.json` to the JSON `value`. A dotted key leads into a nested configuration.
    ///
    /// Later rules go by it, and a model's folder is saved with it, if it matches the weights.
    ///
    /// ```no_run
    /// use tensorkeep::{Checkpoint, Rules};
    ///
    /// let narrower = Rules::new().slice("*.mlp.{gate,up}_proj.weight", 0, ..1024).slice("*.down_proj.weight", 1, ..1024);
    /// let mut model = Checkpoint::open("base")?.apply(&narrower)?;
    /// model.set_config("intermediate_size", "1024")?;
    /// model.save("pruned/")?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    pub fn set_config(&mut self, key: &str, value: &str) -> Result<()> {
        self.model.edit_config(key, Some(value)).map_err(|error| self.blame(error))
    }

    /// Removes a key from the model's `config.json`. It is an error if there is none.
    pub fn unset_config(&mut self, key: &str) -> Result<()> {
        self.model.edit_config(key, None).map_err(|error| self.blame(error))
    }

    /// In the order in which rules merged them.
    pub(crate) fn merged_adapters(&self) -> impl DoubleEndedIterator<Item = &Self> {
        self.history.rules.0.iter().filter_map(|rule| if let Rule::Lora(lora) = rule { lora.opened() } else { None })
    }

    /// Where its tokenizer and the like are to be taken from.
    pub(crate) fn side_file_sources(&self) -> Result<SideFileSources<'_>> {
        let mut adapters = Vec::new();
        for adapter in self.merged_adapters().rev() {
            // An adapter that is a loose file may lie among any other model's files.
            if let (Some(folder), Some(_)) = (&adapter.contents.origin.folder, adapter.model.adapter_config()?) {
                adapters.push(AdapterFiles::of(&**folder)?);
            }
        }
        Ok(SideFileSources { adapters })
    }
}

/// An adapter was trained with its own tokenizer and chat template, so those take the place of the base's.
pub(crate) struct SideFileSources<'a> {
    /// The last to be merged comes first.
    pub(crate) adapters: Vec<AdapterFiles<'a>>,
}

pub(crate) struct AdapterFiles<'a> {
    pub(crate) folder: &'a dyn Folder,
    /// Its tokenizer, templates and settings of inputs.
    pub(crate) paths: Vec<String>,
    has_template: bool,
}

impl<'a> SideFileSources<'a> {
    /// The adapter whose file at `path` counts, even if it has none there. It is `None` if the base's does.
    pub(crate) fn adapter_for(&self, path: &str) -> Option<&AdapterFiles<'a>> {
        self.adapters.iter().find(|adapter| {
            if is_chat_template(path) {
                return adapter.has_template;
            }
            // The files of two tokenizers must not mix.
            let has_vocabulary = || adapter.paths.iter().any(|own| is_vocabulary(own));
            adapter.paths.iter().any(|own| own == path) || (is_tokenizer_file(path) && has_vocabulary())
        })
    }
}

impl<'a> AdapterFiles<'a> {
    fn of(folder: &'a dyn Folder) -> Result<Self> {
        let mut paths = folder.list().unwrap_or_else(|_| {
            let well_known = library_files::well_known();
            well_known.filter(|name| matches!(folder.open(name), Ok(Some(_)))).map(String::from).collect()
        });
        let code = library_files::custom_code(folder, &paths, &[])?;
        paths.retain(|name| is_tokenizer_file(name) || is_input_setting(name) || code.contains(name));
        paths.extend(library_files::further_templates(folder)?);
        let settings: Json = read_json(folder, TOKENIZER_CONFIG)?.unwrap_or_default();
        let has_template = paths.iter().any(|path| is_chat_template(path)) || !settings["chat_template"].is_null();
        Ok(Self { folder, paths, has_template })
    }
}
