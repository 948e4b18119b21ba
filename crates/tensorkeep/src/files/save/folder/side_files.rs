//! The files that are to go in a folder beside the weights.

use tensorkeep_core::{
    base::{Allow, Remedy, Result, Warning, invalid},
    io::{Folder, Sink, Window, stays_inside},
};
use tensorkeep_formats::folder::Family;

use super::{
    config,
    selection::{Bounds, Selection, all_files},
    weights::Weights,
};
use crate::{
    files::ModelFolder,
    model::library_files::{ADAPTER_CONFIG, CONFIG, ENTRY_POINTS, QUANTIZERS_SETTINGS, is_document},
    rules::Pattern,
};

const PIECE: u64 = 4 << 20;
/// How far into subfolders an included glob is looked for. Links can make folders endless.
const DEEPEST_INCLUDE: usize = 8;

#[derive(Clone)]
pub(super) struct SideFile {
    pub(super) path: String,
    pub(super) content: Window,
}

#[derive(Default)]
pub(super) struct SideFiles {
    pub(super) files: Vec<SideFile>,
    pub(super) left_behind: Vec<String>,
    /// Those of the input's that are untrue of the result, and so must not stay beside it.
    pub(super) outdated: Vec<String>,
    /// The keys of a configuration that were changed to match the tensors.
    pub(super) followed: Vec<String>,
    pub(super) mismatches: Vec<Warning>,
    pub(super) warnings: Vec<Warning>,
}

impl SideFiles {
    /// Those of the folder that `model` came from, and any others there that match `include`.
    pub(super) fn of(model: &ModelFolder, components: &[Weights<'_>], include: &[String]) -> Result<Self> {
        let Some(source) = model.source() else { return Ok(Self::default()) };
        let mut side_files = Self::default();
        let Selection { mut carried, left_behind } = side_files.select(model, components)?;
        let included = included(source, include, components)?;
        carried.extend(included.iter().filter(|path| !side_files.has(path)).cloned());
        carried.sort();
        carried.dedup();

        side_files.left_behind.extend(left_behind.into_iter().filter(|path| !included.contains(path)));
        let bounds = Bounds::of(source);
        for path in carried {
            let bounds = bounds.as_ref().filter(|_| !included.contains(&path));
            side_files.take(source, &path, bounds, path.clone())?;
        }
        for weights in components {
            side_files.update_config(weights)?;
        }
        side_files.files.sort_by(|first, second| first.path.cmp(&second.path));
        side_files.left_behind.sort();
        Ok(side_files)
    }

    /// Takes the file `name` of `folder` for `path`, unless it is a link that leads nowhere, or out of `bounds`.
    fn take(&mut self, folder: &dyn Folder, name: &str, bounds: Option<&Bounds>, path: String) -> Result<()> {
        if bounds.is_some_and(|bounds| bounds.leads_out(name)) {
            return self.leave_linked(path);
        }
        match folder.open(name)? {
            Some(content) => self.files.push(SideFile { path, content }),
            None => self.left_behind.push(path),
        }
        Ok(())
    }

    fn update_config(&mut self, weights: &Weights<'_>) -> Result<()> {
        let model = &weights.plan.checkpoint.model;
        if model.outdated.adapter_config
            && let Some(json) = model.adapter_config()?
            && let Some(file) = self.files.iter_mut().find(|file| file.path == ADAPTER_CONFIG)
        {
            file.content = Window::memory(json.to_vec());
        }
        let path = weights.path_of(CONFIG);
        // Beside an adapter it describes the base.
        let file = self.files.iter_mut().find(|file| file.path == path && weights.family != Family::Peft);
        let Some(file) = file else {
            let is_edited = !model.edits.is_empty();
            return if is_edited {
                Err(invalid!("the `{path}` that was changed is not one of its files"))
            } else {
                Ok(())
            };
        };
        let updated = config::updated(file.content.clone(), weights.plan.checkpoint, true)?;
        file.content = updated.content;
        self.followed.extend(updated.followed.iter().map(|key| weights.path_of(key)));
        self.mismatches.extend(updated.mismatch);
        Ok(())
    }

    /// What the model's libraries read, over all its components. It takes the files of merged adapters at once.
    fn select(&mut self, model: &ModelFolder, components: &[Weights<'_>]) -> Result<Selection> {
        let mut whole = Selection::default();
        let named = model.pipeline.as_ref().map_or(&[][..], |pipeline| &pipeline.named);
        if let Some(pipeline) = &model.pipeline {
            whole = Selection::of_folder(&*pipeline.root, pipeline.root.list()?, &pipeline.without_weights, named)?;
            let is_in_component =
                |path: &String| components.iter().any(|weights| path.starts_with(&weights.path_of("")));
            whole.carried.retain(|path| !is_in_component(path));
            whole.left_behind.retain(|path| !is_in_component(path));
        }
        for weights in components {
            let checkpoint = weights.plan.checkpoint;
            let Some(folder) = &checkpoint.contents.origin.folder else { continue };
            let mut own = Selection::beside(checkpoint, &**folder, named)?;
            // Beside a whole model, this would send `from_pretrained` looking for an adapter.
            own.leave(|path| path == ADAPTER_CONFIG && weights.family != Family::Peft);
            let sources = checkpoint.side_file_sources()?;
            let outdated = own.leave(|path| {
                let is_quantizers = checkpoint.model.outdated.quantization && QUANTIZERS_SETTINGS.contains(&path);
                is_quantizers || sources.adapter_for(path).is_some()
            });
            self.outdated.extend(outdated.iter().map(|path| weights.path_of(path)));
            for adapter in &sources.adapters {
                let bounds = Bounds::of(adapter.folder);
                let counts =
                    |path: &&String| sources.adapter_for(path).is_some_and(|first| std::ptr::eq(first, adapter));
                for path in adapter.paths.iter().filter(counts) {
                    own.left_behind.retain(|left| left != path);
                    self.take(adapter.folder, path, bounds.as_ref(), weights.path_of(path))?;
                }
            }
            whole.carried.extend(own.carried.iter().map(|path| weights.path_of(path)));
            whole.left_behind.extend(own.left_behind.iter().map(|path| weights.path_of(path)));
        }
        Ok(whole)
    }

    pub(super) fn has_config(&self) -> bool {
        self.files.iter().any(SideFile::is_entry_point)
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.files.iter().any(|file| file.path == path)
    }

    fn leave_linked(&mut self, path: String) -> Result<()> {
        if ENTRY_POINTS.contains(&name_of(&path)) {
            let refusal =
                invalid!("the model can't be loaded without `{path}`, which is a link that leads out of its folder");
            return Err(refusal.with_remedy(Remedy::Include));
        }
        if !is_document(&path) {
            self.warnings.push(Warning::LinkedSideFile { path: path.clone() });
        }
        self.left_behind.push(path);
        Ok(())
    }
}

impl SideFile {
    /// Whether a library loads nothing from the file's folder without it.
    pub(super) fn is_entry_point(&self) -> bool {
        ENTRY_POINTS.contains(&name_of(&self.path))
    }

    pub(super) fn write_to(&self, sink: &mut dyn Sink) -> Result<()> {
        self.content.will_read(0, self.content.len());
        pieces(&self.content).try_for_each(|piece| sink.append(&piece?))
    }

    pub(super) fn is_same_as(&self, other: &Window) -> Result<bool> {
        if self.content.len() != other.len() {
            return Ok(false);
        }
        for (ours, theirs) in pieces(&self.content).zip(pieces(other)) {
            if ours? != theirs? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(super) fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn pieces(file: &Window) -> impl Iterator<Item = Result<Vec<u8>>> {
    let starts = (0..file.len()).step_by(PIECE as usize);
    starts.map(|start| file.slice(start, PIECE.min(file.len() - start))?.to_vec())
}

/// The files of `source` that match one of `globs`, bar those whose names the weights take.
fn included(source: &dyn Folder, globs: &[String], components: &[Weights<'_>]) -> Result<Vec<String>> {
    let mut included = Vec::new();
    if globs.is_empty() {
        return Ok(included);
    }
    // Hidden files are a tool's own, such as git's, and may hold secrets. So a wildcard doesn't reach them.
    let is_hidden = |path: &str| path.split('/').any(|part| part.starts_with('.'));
    let enters = |name: &str| !is_hidden(name) || globs.iter().any(|glob| glob.contains(name));
    let mut paths = all_files(source, DEEPEST_INCLUDE, &enters)?;
    for weights in components {
        let taken: Vec<String> =
            weights.usual_names().iter().chain([&weights.entry_point()]).map(|name| weights.path_of(name)).collect();
        paths.retain(|path| stays_inside(path) && !taken.contains(path));
    }
    for glob in globs {
        let matcher = Pattern::glob(glob).compile()?;
        let before = included.len();
        included.extend(
            paths.iter().filter(|path| matcher.matches(path) && (is_hidden(glob) || !is_hidden(path))).cloned(),
        );
        if included.len() == before && !components[0].plan.checkpoint.allows(Allow::Unmatched) {
            return Err(
                invalid!("no file beside the weights matches `{glob}`").with_remedy(Remedy::Allow(Allow::Unmatched))
            );
        }
    }
    Ok(included)
}
