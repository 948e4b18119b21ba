//! Which of the files beside a model's weights are published with it.

use std::path::{Path, PathBuf};

use tensorkeep_core::{
    base::Result,
    io::{Folder, location, stays_inside},
};

use crate::{
    checkpoint::Checkpoint,
    model::library_files::{
        self, ENTRY_POINTS, custom_code, is_document, is_library_file, is_library_file_in, is_library_subfolder,
    },
};

/// Links can make folders endless.
const DEEPEST_MODULE: usize = 4;

/// Paths in the folder that the model came from. A subfolder that is left behind ends with `/`.
#[derive(Default)]
pub(super) struct Selection {
    pub(super) carried: Vec<String>,
    pub(super) left_behind: Vec<String>,
}

impl Selection {
    /// Sorts what lies in the `folder` of `weights`. `named` are the modules that a pipeline names.
    pub(super) fn beside(weights: &Checkpoint, folder: &dyn Folder, named: &[String]) -> Result<Self> {
        let origin = &weights.contents.origin;
        // A signed link or a key to one object gives no right to list, and a web server has no way to.
        let listed = folder.list().unwrap_or_default();
        let is_own_file = |opened: &String| origin.own_files.iter().any(|name| Path::new(opened).ends_with(name));
        let opened_folder = origin.file.as_ref().is_some_and(|opened| !is_own_file(opened));
        let has_usual_name =
            origin.own_files.iter().any(|name| tensorkeep_formats::folder::UsualName::parse(name).is_some());
        let is_sign = |name: &String| ENTRY_POINTS.contains(&name.as_str()) || name.starts_with("tokenizer");

        // A program's own folder can have a `model.safetensors`, a `config.json` and a `README.md` too.
        let is_models_folder = opened_folder || (has_usual_name && weights.model.is_declared());
        let mut selection = Self::default();
        if is_models_folder && listed.iter().any(is_sign) {
            selection = Self::of_folder(folder, listed, &[], named)?;
        } else if weights.model.is_declared() {
            let is_there = |name: &&str| matches!(folder.open(name), Ok(Some(_)));
            selection.carried = library_files::well_known().filter(is_there).map(String::from).collect();
            selection.carried.extend(custom_code(folder, &listed, named)?);
        }
        let own_files: hashbrown::HashSet<&String> = origin.own_files.iter().collect();
        selection.carried.retain(|path| !own_files.contains(path));
        selection.left_behind.retain(|path| !own_files.contains(path));
        Ok(selection)
    }

    /// Takes what libraries read of the `listed` files of `folder`, of its usual subfolders and of the `wanted` ones.
    pub(super) fn of_folder(
        folder: &dyn Folder,
        listed: Vec<String>,
        wanted: &[String],
        named: &[String],
    ) -> Result<Self> {
        let mut selection = Self::default();
        selection.add_folder("", folder, listed, wanted.into(), named)?;
        Ok(selection)
    }

    /// `prefix` is the path of `folder` with its slash, and `wanted` are paths from the top.
    fn add_folder(
        &mut self,
        prefix: &str,
        folder: &dyn Folder,
        listed: Vec<String>,
        mut wanted: Vec<String>,
        named: &[String],
    ) -> Result<()> {
        let code = custom_code(folder, &listed, named)?;
        wanted.extend(library_files::module_folders(folder, &listed).iter().map(|path| format!("{prefix}{path}")));
        for name in listed {
            let is_read = match prefix.strip_suffix('/') {
                Some(subfolder) => is_library_file_in(subfolder, &name),
                None => is_library_file(&name) || is_document(&name),
            };
            self.add(format!("{prefix}{name}"), is_read || code.contains(&name));
        }
        for name in folder.subfolders()? {
            let path = format!("{prefix}{name}/");
            let is_read = is_library_subfolder(&name)
                || prefix.starts_with("speaker_embeddings/")
                || wanted.iter().any(|module| format!("{module}/").starts_with(&path));
            if is_read && stays_inside(&name) && path.matches('/').count() <= DEEPEST_MODULE {
                let inside = folder.child(&name)?;
                self.add_folder(&path, &*inside, inside.list()?, wanted.clone(), named)?;
            } else {
                self.add(path, false);
            }
        }
        Ok(())
    }

    fn add(&mut self, path: String, is_carried: bool) {
        if is_carried && stays_inside(&path) {
            self.carried.push(path);
        } else if !path.starts_with(".tensorkeep-") {
            self.left_behind.push(path);
        }
    }

    /// Leaves behind those that `is_left` accepts, and returns them.
    pub(super) fn leave(&mut self, is_left: impl Fn(&str) -> bool) -> Vec<String> {
        let left: Vec<String> = self.carried.extract_if(.., |path| is_left(path)).collect();
        self.left_behind.extend_from_slice(&left);
        left
    }
}

/// The folders that a side file may really lie in: the model's own, and the Hub's cache if that holds the model.
pub(in crate::files::save) struct Bounds {
    root: PathBuf,
    inside: PathBuf,
}

impl Bounds {
    /// `None` for a folder that is not on disk, and so has no links.
    pub(in crate::files::save) fn of(folder: &dyn Folder) -> Option<Self> {
        let root = folder.local_path()?.canonicalize().ok()?;
        let cache = location::cached_repository(&root).and_then(Path::parent);
        Some(Self { inside: cache.unwrap_or(&root).into(), root })
    }

    pub(in crate::files::save) fn leads_out(&self, path: &str) -> bool {
        let Ok(real) = self.root.join(path).canonicalize() else { return false };
        // The cache's own links all lead to its blobs. The rest of it may hold a token.
        let is_blob = real.starts_with(&self.inside) && real.ancestors().any(|folder| folder.ends_with("blobs"));
        !real.starts_with(&self.root) && !is_blob
    }
}

/// The path of every file in `folder`, down to `depth` subfolders. It looks into those that `enters` accepts.
pub(super) fn all_files(folder: &dyn Folder, depth: usize, enters: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
    let mut paths = folder.list()?;
    for subfolder in folder.subfolders()?.into_iter().filter(|name| depth > 0 && enters(name)) {
        let inside = all_files(&*folder.child(&subfolder)?, depth - 1, enters)?;
        paths.extend(inside.into_iter().map(|path| format!("{subfolder}/{path}")));
    }
    Ok(paths)
}
