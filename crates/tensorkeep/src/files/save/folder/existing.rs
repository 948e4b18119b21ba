//! What a folder holds before a save, whether the save may go there, and what it has to change.

use std::{collections::BTreeSet, io};

use tensorkeep_core::{
    base::{Error, ErrorKind, Result, invalid},
    io::{Folder, Store, location},
};
use tensorkeep_formats::folder::PIPELINE_INDEX;

use super::{
    FolderPlan,
    old::OldWeights,
    side_files::{SideFile, name_of},
};
use crate::{
    files::save::wholes,
    model::library_files::{
        ENTRY_POINTS, is_library_file, is_library_file_in, is_library_subfolder, is_tokenizer_file,
    },
};

pub(super) struct Existing {
    /// One for each component.
    pub(super) weights: Vec<OldWeights>,
    /// The side files that the folder lacks, or has otherwise.
    pub(super) to_write: Vec<SideFile>,
    /// The paths among those at which it has a file.
    pub(super) overwritten: Vec<String>,
    /// The replaced model's side files that the new one doesn't have, such as another kind of tokenizer.
    pub(super) stale_side_files: Vec<String>,
}

impl Existing {
    /// That of a folder which is not there yet.
    pub(super) fn nothing(plan: &FolderPlan<'_>) -> Self {
        let weights = plan.components.iter().map(|_| OldWeights::default()).collect();
        Self { weights, to_write: plan.side_files.files.clone(), overwritten: Vec::new(), stale_side_files: Vec::new() }
    }

    /// Looks at the folder, and refuses it if the model must not go in it.
    pub(super) fn survey(plan: &FolderPlan<'_>, store: &dyn Store) -> Result<Self> {
        let folder = store.reader()?;
        let root_names = list(&*folder)?;
        wholes::check_folder(&root_names)?;
        wholes::check_apart_from_adapter(plan.components[0].plan.checkpoint, &root_names)?;
        check_links(plan, &*folder)?;

        let mut existing =
            Self { weights: Vec::new(), to_write: Vec::new(), overwritten: Vec::new(), stale_side_files: Vec::new() };
        for weights in &plan.components {
            let own_folder =
                if weights.subfolder.is_empty() { store.reader()? } else { folder.child(weights.subfolder)? };
            let old = OldWeights::read(&*own_folder, weights, plan)?;
            if let Some(name) = old.in_the_way(weights, plan)? {
                return Err(already_exists(plan, &weights.path_of(name)));
            }
            existing.weights.push(old);
        }
        // Of several parts, only the first writes side files.
        if plan.options.part.is_some_and(|(rank, _)| rank > 0) {
            return Ok(existing);
        }
        for file in &plan.side_files.files {
            match folder.open(&file.path)? {
                Some(present) if file.is_same_as(&present)? => continue,
                Some(_) => existing.overwritten.push(file.path.clone()),
                None => {}
            }
            existing.to_write.push(file.clone());
        }
        existing.stale_side_files = existing.find_stale(plan, &*folder)?;
        match existing.overwritten.iter().chain(&existing.stale_side_files).next() {
            Some(path) if !plan.options.overwrite => Err(already_exists(plan, path)),
            _ => Ok(existing),
        }
    }

    /// Whether one rename can take the folder from the old model to the new.
    pub(super) fn changes_only_weights(&self, plan: &FolderPlan<'_>) -> bool {
        !plan.is_pipeline && self.to_write.is_empty() && self.stale_side_files.is_empty()
    }

    fn find_stale(&self, plan: &FolderPlan<'_>, folder: &dyn Folder) -> Result<Vec<String>> {
        // Weights that come alone are meant to go with what is there.
        if !plan.side_files.has_config() {
            return Ok(Vec::new());
        }
        let mut others = library_files(plan, folder)?;
        others.retain(|path| !plan.side_files.has(path));
        if plan.is_in_place {
            others.retain(|path| plan.side_files.outdated.contains(path));
            return Ok(others);
        }
        // A tokenizer that was put in an empty folder beforehand is the new model's, unless that brings its own.
        let brings_tokenizer = plan.side_files.files.iter().any(|file| is_tokenizer_file(name_of(&file.path)));
        let holds_model = self.weights.iter().any(OldWeights::has_any)
            || self.overwritten.iter().any(|path| ENTRY_POINTS.contains(&name_of(path)));
        others.retain(|path| {
            holds_model || path == PIPELINE_INDEX || (brings_tokenizer && is_tokenizer_file(name_of(path)))
        });
        Ok(others)
    }
}

/// Whether the folder has a configuration already.
pub(super) fn has_config(store: &dyn Store) -> Result<bool> {
    Ok(list(&*store.reader()?)?.iter().any(|name| ENTRY_POINTS.contains(&name.as_str())))
}

/// A folder that is not there has no files.
pub(super) fn list(folder: &dyn Folder) -> Result<Vec<String>> {
    match folder.list() {
        Err(error) if matches!(error.kind(), ErrorKind::Io(cause) if cause.kind() == io::ErrorKind::NotFound) => {
            Ok(Vec::new())
        }
        listed => listed,
    }
}

/// The subfolders that the save writes in, at every depth.
fn subfolders<'a>(plan: &'a FolderPlan<'_>) -> BTreeSet<&'a str> {
    let paths = plan.side_files.files.iter().map(|file| file.path.as_str());
    let of_files = paths.flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    of_files.chain(plan.components.iter().map(|weights| weights.subfolder)).filter(|name| !name.is_empty()).collect()
}

/// The paths of the side files in `folder` that a library would read together with the new model.
fn library_files(plan: &FolderPlan<'_>, folder: &dyn Folder) -> Result<Vec<String>> {
    let mut paths = list(folder)?;
    if paths.is_empty() {
        return Ok(paths);
    }
    paths.retain(|name| is_library_file(name));
    let written_in = subfolders(plan);
    for subfolder in folder.subfolders()? {
        let is_read = written_in.contains(subfolder.as_str()) || is_library_subfolder(&subfolder);
        if !is_read || is_link(folder, &subfolder) {
            continue;
        }
        // A component's weights are not side files.
        let is_component = plan.components.iter().any(|weights| weights.subfolder == subfolder);
        let is_side_file =
            |name: &String| if is_component { is_library_file(name) } else { is_library_file_in(&subfolder, name) };
        paths.extend(
            folder
                .child(&subfolder)?
                .list()?
                .into_iter()
                .filter(is_side_file)
                .map(|name| format!("{subfolder}/{name}")),
        );
    }
    paths.sort();
    Ok(paths)
}

/// Pipelines often share a component by a link, and writing through that would change the other one.
fn check_links(plan: &FolderPlan<'_>, folder: &dyn Folder) -> Result<()> {
    match subfolders(plan).into_iter().find(|subfolder| is_link(folder, subfolder)) {
        Some(link) => {
            Err(invalid!("its `{link}` is a link, and writing through it would change another folder; remove the link"))
        }
        None => Ok(()),
    }
}

fn is_link(folder: &dyn Folder, path: &str) -> bool {
    folder.local_path().is_some_and(|root| root.join(path).is_symlink())
}

fn already_exists(plan: &FolderPlan<'_>, path: &str) -> Error {
    let folder = location::display_name(plan.path);
    Error::from(ErrorKind::AlreadyExists).in_file(Some(&format!("{}/{path}", folder.trim_end_matches('/'))))
}
