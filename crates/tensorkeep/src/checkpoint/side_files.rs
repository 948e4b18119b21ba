//! The files that lie beside a checkpoint's weights, such as its configuration and its tokenizer.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use serde::de::DeserializeOwned;

use crate::{
    base::{Result, unsupported},
    io::{Folder, Window, stays_inside},
};

/// A configuration that names 21,000 classes takes under 2 MiB, and the parsed tree is many times its text.
const LARGEST_JSON: u64 = 8 << 20;

/// The folder that a checkpoint was opened from, or that its file is in. Nothing is read until it is asked for.
pub(crate) struct SideFiles {
    folder: Box<dyn Folder>,
    parsed: Mutex<BTreeMap<String, Option<Arc<serde_json::Value>>>>,
}

impl SideFiles {
    pub(crate) fn new(folder: Box<dyn Folder>) -> Self {
        Self { folder, parsed: Mutex::default() }
    }

    /// The folder itself, to list it or to go into a subfolder. It holds the weights too.
    pub(crate) fn folder(&self) -> &dyn Folder {
        &*self.folder
    }

    /// The file at a path in the folder, or `None` if there is none.
    pub(crate) fn open(&self, path: &str) -> Result<Option<Window>> {
        if !stays_inside(path) {
            return Ok(None);
        }
        self.folder().open(path)
    }

    /// A small JSON file, which is read once however often it is asked for.
    pub(crate) fn json(&self, path: &str) -> Result<Option<Arc<serde_json::Value>>> {
        // The lock is not held while reading, which may take a request.
        let parsed = || self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = parsed().get(path) {
            return Ok(known.clone());
        }
        let json = self.parse(path)?.map(Arc::new);
        Ok(parsed().entry(path.into()).or_insert(json).clone())
    }

    /// A small JSON file as a `T`, read anew.
    pub(crate) fn parse<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let Some(file) = self.open(path)? else { return Ok(None) };
        read_json(&file).map(Some).map_err(|error| error.in_file(file.name()))
    }
}

/// A bad side file is no damage to the checkpoint, so its errors are not of that kind.
fn read_json<T: DeserializeOwned>(file: &Window) -> Result<T> {
    if file.len() > LARGEST_JSON {
        return Err(unsupported!("it is too large for a configuration, at over {} MiB", LARGEST_JSON >> 20));
    }
    let bytes = file.to_vec()?;
    let text = crate::base::to_utf8(&bytes);
    serde_json::from_slice(&replace_non_finite(&text, |_| b"null".into())).map_err(|error| {
        if error.is_data() {
            unsupported!("it can't be used: {error}")
        } else {
            unsupported!("it is not valid JSON: {error}")
        }
    })
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. Mamba's configurations have them.
pub(crate) fn replace_non_finite(mut text: &[u8], stand_in: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    const NON_FINITE: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let mut json = Vec::with_capacity(text.len());
    let mut in_string = false;
    while let Some(&byte) = text.first() {
        if !in_string && let Some(word) = NON_FINITE.iter().find(|word| text.starts_with(word)) {
            json.extend(stand_in(word));
            text = &text[word.len()..];
            continue;
        }
        if byte == b'"' {
            in_string = !in_string;
        }
        // What a backslash escapes goes with it, so that an escaped quote ends no string.
        let (taken, rest) = text.split_at(if byte == b'\\' { text.len().min(2) } else { 1 });
        json.extend_from_slice(taken);
        text = rest;
    }
    json
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use crate::{Checkpoint, Rules, SaveOptions, TensorData};

    fn model() -> Checkpoint {
        let mut model = Checkpoint::new();
        model.insert("w", TensorData::from_vec(vec![1.0f32], [1]).unwrap()).unwrap();
        model
    }

    #[test]
    fn a_configuration_is_found_from_a_folder_an_index_or_a_file_and_through_rules() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("model");
        SaveOptions::new().max_shard_size(100).save(&model(), &folder).unwrap();
        let opened = ["", "model.safetensors.index.json", "model-00001-of-00001.safetensors"]
            .map(|name| Checkpoint::open(folder.join(name)).unwrap().apply(&Rules::new().add_prefix("a.")).unwrap());

        // It is written after they were opened, and removed after it was read.
        let config = folder.join("config.json");
        for checkpoint in opened {
            fs::write(&config, "\u{feff}{\"limit\": [0.0, Infinity], \"note\": \"\\\"NaN\"}").unwrap();
            let expected = json!({"limit": [0.0, null], "note": "\"NaN"});
            assert_eq!(*checkpoint.side_json("config.json").unwrap().unwrap(), expected);
            fs::remove_file(&config).unwrap();
            assert_eq!(*checkpoint.side_json("config.json").unwrap().unwrap(), expected);
            assert_eq!(checkpoint.side_json("absent.json").unwrap(), None);
        }
    }

    #[test]
    fn a_bad_configuration_is_an_error_that_names_it() {
        let folder = tempfile::tempdir().unwrap();
        model().save(folder.path().join("model.safetensors")).unwrap();
        fs::write(folder.path().join("cut.json"), "{\"a\": ").unwrap();
        fs::write(folder.path().join("large.json"), " ".repeat(9 << 20) + "{}").unwrap();
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        for (name, cause) in [("cut.json", "not valid JSON"), ("large.json", "too large")] {
            let error = checkpoint.side_json(name).unwrap_err();
            assert!(error.file().unwrap().ends_with(name) && error.to_string().contains(cause), "{error}");
            assert!(!error.is_damage());
        }
    }
}
