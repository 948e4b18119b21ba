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
    pub(super) warnings: Vec<Warning>,
}

impl SideFiles {
    /// Those of the folder that `model` came from, and any others there that match `include`.
    pub(super) fn of(model: &ModelFolder, components: &[Weights<'_>], include: &[String]) -> Result<Self> {
        let Some(source) = model.source() else { return Ok(Self::default()) };
        let Selection { mut carried, left_behind } = select(model, components)?;
        let included = included(source, include, components)?;
        carried.extend_from_slice(&included);
        carried.sort();
        carried.dedup();

        let mut side_files = Self { left_behind, ..Self::default() };
        side_files.left_behind.retain(|path| !included.contains(path));
        let bounds = Bounds::of(source);
        for path in carried {
            if !included.contains(&path) && bounds.as_ref().is_some_and(|bounds| bounds.leads_out(&path)) {
                side_files.leave_linked(path)?;
                continue;
            }
            let described = components.iter().find(|weights| weights.path_of(CONFIG) == path);
            match (source.open(&path)?, described) {
                (Some(file), Some(weights)) => {
                    side_files.files.push(SideFile { path, content: config::updated(file, weights.plan.checkpoint)? });
                }
                (Some(content), None) => side_files.files.push(SideFile { path, content }),
                // A link that leads nowhere.
                (None, _) => side_files.left_behind.push(path),
            }
        }
        side_files.left_behind.sort();
        Ok(side_files)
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

/// What the model's libraries read, over all its components.
fn select(model: &ModelFolder, components: &[Weights<'_>]) -> Result<Selection> {
    let mut whole = Selection::default();
    let named = model.pipeline.as_ref().map_or(&[][..], |pipeline| &pipeline.named);
    if let Some(pipeline) = &model.pipeline {
        whole = Selection::of_folder(&*pipeline.root, pipeline.root.list()?, &pipeline.without_weights, named)?;
        let is_in_component = |path: &String| components.iter().any(|weights| path.starts_with(&weights.path_of("")));
        whole.carried.retain(|path| !is_in_component(path));
        whole.left_behind.retain(|path| !is_in_component(path));
    }
    for weights in components {
        let checkpoint = weights.plan.checkpoint;
        let Some(folder) = &checkpoint.contents.origin.folder else { continue };
        let mut own = Selection::beside(checkpoint, &**folder, named)?;
        // Beside a whole model, this would send `from_pretrained` looking for an adapter.
        if weights.family != Family::Peft {
            own.leave(&[ADAPTER_CONFIG]);
        }
        if checkpoint.model.outdated.quantization {
            own.leave(&QUANTIZERS_SETTINGS);
        }
        whole.carried.extend(own.carried.iter().map(|path| weights.path_of(path)));
        whole.left_behind.extend(own.left_behind.iter().map(|path| weights.path_of(path)));
    }
    Ok(whole)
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
