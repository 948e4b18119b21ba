//! A model as Hugging Face's libraries keep it: a folder of weights, configuration and tokenizer.

use std::{path::Path, sync::Arc};

use crate::{
    base::{ErrorKind, Result},
    checkpoint::{Checkpoint, SideFiles},
    files::OpenOptions,
    formats::{self, folder::PIPELINE_INDEX},
    io::{
        Folder,
        location::{self, Found},
    },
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
    pub(super) root: Arc<SideFiles>,
    /// Such as `tokenizer` and `scheduler`.
    pub(super) without_weights: Vec<String>,
}

impl ModelFolder {
    /// Each checkpoint, with the name of its subfolder. The name is empty unless this is a pipeline.
    pub fn components(&self) -> impl Iterator<Item = (&str, &Checkpoint)> {
        self.components.iter().map(|(name, weights)| (name.as_str(), weights))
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
    /// Like [`open`](Self::open), but also opens a diffusers pipeline. Of a folder's several checkpoints it takes the
    /// one that `from_pretrained` would.
    pub fn open_model(&self, path: impl AsRef<Path>) -> Result<ModelFolder> {
        let name = location::display_name(path.as_ref());
        let open = || match location::find(path.as_ref())? {
            Found::File(file, folder) => formats::open_file(&file, folder, &self.opening()).map(ModelFolder::from),
            Found::Folder(folder) if folder.list()?.iter().any(|name| name == PIPELINE_INDEX) => {
                self.read_pipeline(folder, &name)
            }
            Found::Folder(folder) => formats::open_preferred(folder, &name, &self.opening()).map(ModelFolder::from),
        };
        open().map_err(|error| error.in_file(Some(&name)))
    }

    fn read_pipeline(&self, folder: Box<dyn Folder>, name: &str) -> Result<ModelFolder> {
        let root = SideFiles::new(folder);
        let index = root.json(PIPELINE_INDEX)?.unwrap_or_default();
        let mut subfolders = root.folder().subfolders()?;
        subfolders.retain(|subfolder| index[subfolder].is_array());
        subfolders.sort();

        let opening = self.opening();
        let mut components = Vec::new();
        let mut without_weights = Vec::new();
        for subfolder in subfolders {
            let child = root.folder().child(&subfolder)?;
            if child.list()?.iter().any(|file| is_weights(file)) {
                let name = format!("{}/{subfolder}", name.trim_end_matches('/'));
                components.push((subfolder, formats::open_preferred(child, &name, &opening)?));
            } else {
                without_weights.push(subfolder);
            }
        }
        if components.is_empty() {
            return Err(ErrorKind::NotACheckpoint { looks_like: Some("a pipeline without weights") }.into());
        }
        Ok(ModelFolder { components, pipeline: Some(Pipeline { root: root.into(), without_weights }) })
    }
}

/// Whether a file is named as weights of any framework are, or as their index.
pub(super) fn is_weights(name: &str) -> bool {
    const EXTENSIONS: &str = "bin bpk ckpt distcp engine ggml gguf h5 hdf5 jit keras mlmodel mpk msgpack nemo npy npz onnx \
                              onnx_data ot pb pdparams pickle pkl pt pth safetensors tflite";
    let name = name.to_ascii_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".tar");
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    EXTENSIONS.split(' ').any(|known| known == extension) || name.contains(".index.") || name.contains(".ckpt.")
}
