//! Saving to a path.

use std::path::Path;

use tensorkeep_core::{base::Result, io::location};

use super::{SaveOptions, Saved, destination::Destination, file, folder};
use crate::{checkpoint::Checkpoint, files::ModelFolder};

/// Whether a save writes, or only makes its checks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Run {
    Real,
    Dry,
}

impl Checkpoint {
    /// Streams the checkpoint to `path`, in the format that its extension names, replacing any file there.
    ///
    /// A path that ends with `/`, or is a folder already, makes a [model's folder](SaveOptions::save_model). A nested .pt
    /// that is saved as a .pt stays nested, unless a rule has taken its weights out.
    ///
    /// When this returns, the new file is whole and on disk. If it fails, the old one is untouched. The same
    /// checkpoint always gives the same bytes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Saved> {
        SaveOptions::new().save(self, path)
    }
}

impl SaveOptions {
    /// Like [`Checkpoint::save`], with these options.
    pub fn save(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<Saved> {
        self.run(&checkpoint.clone().into(), path.as_ref(), false, Run::Real)
    }

    /// Makes every check that [`save`](Self::save) makes before it reads a tensor, and writes nothing.
    pub fn dry_run(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<Saved> {
        self.run(&checkpoint.clone().into(), path.as_ref(), false, Run::Dry)
    }

    /// Saves a folder that `from_pretrained` loads: the weights, and the files that the model's libraries read.
    ///
    /// The weights are one file, unless [`max_shard_size`](Self::max_shard_size) is set, and safetensors, unless
    /// [`format`](Self::format) is. After a cast or a dequantization, `config.json` says so. All of it is written
    /// before anything in the folder changes. A `path` with the extension of a format is one file, as in
    /// [`save`](Self::save).
    pub fn save_model(&self, model: &ModelFolder, path: impl AsRef<Path>) -> Result<Saved> {
        self.run(model, path.as_ref(), true, Run::Real)
    }

    /// Like [`dry_run`](Self::dry_run), for [`save_model`](Self::save_model).
    pub fn dry_run_model(&self, model: &ModelFolder, path: impl AsRef<Path>) -> Result<Saved> {
        self.run(model, path.as_ref(), true, Run::Dry)
    }

    /// Whether [`save`](Self::save) makes a folder at `path`, so that a whole pipeline could go there.
    pub fn makes_folder(&self, path: impl AsRef<Path>) -> bool {
        Destination::is_folder(self, path.as_ref(), false)
    }

    fn run(&self, model: &ModelFolder, path: &Path, prefers_folder: bool, run: Run) -> Result<Saved> {
        let watch = self.watch.or_current();
        let save = || match Destination::of(self, model, path, prefers_folder)? {
            Destination::File(checkpoint, format) => file::save(self, checkpoint, format, path, &watch, run),
            Destination::Folder(format) => {
                #[cfg(feature = "gguf-models")]
                if let Some((weights, warnings)) = super::gguf::as_transformers(model.first())? {
                    let converted = weights.tensors().iter().map(Into::into).collect();
                    let mut saved =
                        Saved { converted, ..folder::save(self, &weights.into(), format, path, &watch, run)? };
                    saved.warnings.extend(warnings);
                    return Ok(saved);
                }
                folder::save(self, model, format, path, &watch, run)
            }
        };
        // The save counts its own progress, over all its files.
        watch.cancel_only().during(save).map_err(|error| error.in_file(Some(&location::display_name(path))))
    }
}
