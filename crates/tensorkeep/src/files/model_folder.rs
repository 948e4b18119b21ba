//! A model as Hugging Face's libraries keep it: a folder of weights, configuration and tokenizer.

use std::{path::Path, sync::Arc};

use tensorkeep_core::{
    base::Result,
    io::{
        Folder,
        location::{self, Found},
    },
};
use tensorkeep_formats::folder::{PIPELINE_INDEX, is_weights};

use super::place;
use crate::{
    checkpoint::Checkpoint,
    files::OpenOptions,
    model::{Component, library_files::texts_in, side_files::read_json},
};

/// A folder that `from_pretrained` loads: its weights, and the files beside them.
///
/// Most have one checkpoint. A diffusers pipeline has one for each *component*, such as `unet` and `vae`.
///
/// ```no_run
/// use tensorkeep::{DType, OpenOptions, Rules, SaveOptions};
///
/// let mut model = OpenOptions::new().open_model("downloads/t5-small")?;
/// for (_, weights) in model.components_mut() {
///     *weights = weights.apply(&Rules::new().cast(DType::BF16))?;
/// }
/// let saved = SaveOptions::new().max_shard_size(2_000_000_000).save_model(&model, "t5-bf16")?;
/// println!("copied {:?}, and left {:?}", saved.side_files, saved.left_behind);
/// # Ok::<(), tensorkeep::Error>(())
/// ```
#[derive(Clone)]
pub struct ModelFolder {
    components: Vec<(String, Checkpoint)>,
    pub(super) pipeline: Option<Pipeline>,
}

/// What a pipeline has beside the components that have weights.
#[derive(Clone)]
pub(super) struct Pipeline {
    pub(super) root: Arc<dyn Folder>,
    /// Each text in its index, among which are the modules of any code of its own.
    pub(super) named: Vec<String>,
    /// Such as `tokenizer` and `scheduler`.
    pub(super) without_weights: Vec<String>,
}

impl ModelFolder {
    /// Each checkpoint, with the name of its subfolder. The name is empty unless this is a pipeline.
    pub fn components(&self) -> impl Iterator<Item = (&str, &Checkpoint)> {
        self.components.iter().map(|(name, weights)| (name.as_str(), weights))
    }

    /// It always has one.
    pub(super) fn first(&self) -> &Checkpoint {
        &self.components[0].1
    }

    /// The folder that it was opened from, or in.
    pub(super) fn source(&self) -> Option<&dyn Folder> {
        let root = self.pipeline.as_ref().map(|pipeline| &*pipeline.root);
        root.or(self.first().contents.origin.folder.as_deref())
    }

    /// Like [`components`](Self::components), to put what rules make of each in its place.
    pub fn components_mut(&mut self) -> impl Iterator<Item = (&str, &mut Checkpoint)> {
        self.components.iter_mut().map(|(name, weights)| (name.as_str(), weights))
    }
}

/// Its side files are those of the folder that the checkpoint was opened from.
impl From<Checkpoint> for ModelFolder {
    fn from(weights: Checkpoint) -> Self {
        Self { components: vec![(String::new(), weights)], pipeline: None }
    }
}

impl std::fmt::Debug for ModelFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.components()).finish()
    }
}

impl OpenOptions {
    /// Like [`open`](Self::open), but also opens a diffusers pipeline.
    pub fn open_model(&self, path: impl AsRef<Path>) -> Result<ModelFolder> {
        let name = location::display_name(path.as_ref());
        let open = || match place::find(path.as_ref())? {
            Found::Folder(folder) if folder.list()?.iter().any(|name| name == PIPELINE_INDEX) => {
                self.read_pipeline(folder, &name)
            }
            found => self.open_found(found, &name, &self.opening()).map(ModelFolder::from),
        };
        open().map_err(|error| error.in_file(Some(&name)))
    }

    fn read_pipeline(&self, root: Box<dyn Folder>, name: &str) -> Result<ModelFolder> {
        let index: serde_json::Value = read_json(&*root, PIPELINE_INDEX)?.unwrap_or_default();
        let mut subfolders = root.subfolders()?;
        subfolders.retain(|subfolder| index[subfolder].is_array());
        subfolders.sort();

        let opening = self.opening();
        let mut components = Vec::new();
        let mut without_weights = Vec::new();
        for subfolder in subfolders {
            let child = root.child(&subfolder)?;
            if child.list()?.iter().any(|file| is_weights(file)) {
                let name = format!("{}/{subfolder}", name.trim_end_matches('/'));
                components.push((subfolder, self.open_found(Found::Folder(child), &name, &opening)?));
            } else {
                without_weights.push(subfolder);
            }
        }
        // A pipeline may be published with all its weights as one file.
        if components.is_empty() {
            return self.open_found(Found::Folder(root), name, &opening).map(ModelFolder::from);
        }
        let all: Vec<String> = components.iter().map(|(name, _)| name.clone()).collect();
        for (name, weights) in &mut components {
            weights.model.component = Some(Component { name: name.clone(), all: all.clone() });
        }
        let mut named = Vec::new();
        texts_in(&index, &mut named);
        Ok(ModelFolder { components, pipeline: Some(Pipeline { root: root.into(), named, without_weights }) })
    }
}
