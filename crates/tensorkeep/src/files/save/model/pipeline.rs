//! Saving a [`ModelFolder`], whose components each become a folder of their own.

use std::path::{Path, PathBuf};

use super::{copy::Copies, select::Selection};
use crate::{
    base::{Result, cancel, invalid},
    checkpoint::Warning,
    files::{
        ModelFolder, SaveOptions,
        model::Pipeline,
        save::{options::Role, path::Run},
    },
    formats::{Format, Saved, folder::PIPELINE_INDEX},
    io::{LocalStore, location},
};

impl SaveOptions {
    /// Saves a folder that `from_pretrained` loads: the weights, and the model's side files.
    ///
    /// The weights are one file, unless [`max_shard_size`](Self::max_shard_size) is set, and safetensors, unless
    /// [`format`](Self::format) is. After a cast or a dequantization, `config.json` says so. Without
    /// [`overwrite`](Self::overwrite), a side file that is there already stays, with a [warning](Saved::warnings).
    ///
    /// A pipeline's components are saved one after another, each whole and with progress of its own.
    pub fn save_model(&self, model: &ModelFolder, path: impl AsRef<Path>) -> Result<Saved> {
        cancel::under(Some(self.cancel.clone()), || self.save_model_to(model, path.as_ref(), Run::Real))
    }

    /// Like [`dry_run`](Self::dry_run), for [`save_model`](Self::save_model).
    pub fn dry_run_model(&self, model: &ModelFolder, path: impl AsRef<Path>) -> Result<Saved> {
        self.save_model_to(model, path.as_ref(), Run::Dry)
    }

    /// Of several parts, only the first does.
    pub(in crate::files::save) fn writes_side_files(&self) -> bool {
        self.part.is_none_or(|(rank, _)| rank == 0)
    }

    fn in_role(&self, role: Role) -> Self {
        let mut options = self.clone();
        options.role = role;
        options
    }

    fn save_model_to(&self, model: &ModelFolder, path: &Path, run: Run) -> Result<Saved> {
        let saved = match (&model.pipeline, model.components().next()) {
            (Some(pipeline), _) => self.save_pipeline(model, pipeline, path, run),
            (None, Some((_, weights))) => self.in_role(Role::Model).save_to(weights, path, run),
            (None, None) => Ok(Saved::default()),
        };
        saved.map_err(|error| error.in_file(Some(&location::display_name(path))))
    }

    fn save_pipeline(&self, model: &ModelFolder, pipeline: &Pipeline, path: &Path, run: Run) -> Result<Saved> {
        if Format::for_path(path).is_some() && !location::is_spelled_as_folder(path) {
            return Err(invalid!("a pipeline goes in a folder, but this names one file"));
        }
        let store = location::store(path)?;
        if location::as_url(path).is_none() {
            LocalStore::check(path)?;
        }
        let mut copies = root_files(model, pipeline)?;
        copies.skip_present(&*store.reader()?, self.overwrite)?;

        // No component is written until all have passed their checks.
        let mut saved = self.save_components(model, path, Run::Dry)?;
        if run == Run::Real {
            saved = self.save_components(model, path, Run::Real)?;
        }
        if self.writes_side_files() {
            if run == Run::Real {
                copies.write(&*store)?;
            }
            copies.report(&mut saved);
        }
        Ok(saved)
    }

    fn save_components(&self, model: &ModelFolder, path: &Path, run: Run) -> Result<Saved> {
        let options = self.in_role(Role::Component);
        let mut whole = Saved::default();
        for (name, weights) in model.components() {
            let mut saved = options.save_to(weights, &subfolder(path, name), run)?;
            let kept = saved.warnings.iter_mut().filter_map(|warning| match warning {
                Warning::SideFileKept { path } => Some(path),
                _ => None,
            });
            for path in kept.chain(&mut saved.side_files).chain(&mut saved.left_behind) {
                *path = format!("{name}/{path}");
            }
            whole.add(saved);
        }
        Ok(whole)
    }
}

/// The side files that belong to no component with weights.
fn root_files(model: &ModelFolder, pipeline: &Pipeline) -> Result<Copies> {
    let root = pipeline.root.folder();
    let mut selection = Selection::of_folder(root, root.list()?, &pipeline.without_weights)?;
    let is_component = |path: &str| model.components().any(|(name, _)| path.split('/').next() == Some(name));
    selection.carried.retain(|path| !is_component(path));
    selection.left_behind.retain(|path| !is_component(path));
    // The index goes last, so that a new folder doesn't load until it is complete.
    selection.carried.sort_by_key(|path| path == PIPELINE_INDEX);
    Copies::open(&pipeline.root, selection)
}

/// It ends with `/`, so that its name is not read for an extension.
fn subfolder(path: &Path, name: &str) -> PathBuf {
    let mut subfolder = path.as_os_str().to_owned();
    if !location::is_spelled_as_folder(path) {
        subfolder.push("/");
    }
    subfolder.push(format!("{name}/"));
    subfolder.into()
}
