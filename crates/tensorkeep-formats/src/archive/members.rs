//! An archive's members as a folder.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use tensorkeep_core::{
    base::Result,
    io::{Folder, Window},
};

#[derive(Clone)]
pub(super) struct Members {
    /// By path. One that can't be unpacked is an error only if it is opened.
    files: Arc<BTreeMap<String, Result<Window>>>,
    /// Empty, or a path that ends with a slash.
    prefix: String,
}

impl Members {
    pub(super) fn new<'a>(files: impl Iterator<Item = (&'a str, Result<Window>)>) -> Self {
        let files = files.filter(|(path, _)| is_content(path));
        let files = files.map(|(path, file)| (kept_inside(path), file));
        Self { files: Arc::new(files.collect()), prefix: String::new() }
    }

    pub(super) fn inside(&self, subfolder: &str) -> Self {
        Self { files: self.files.clone(), prefix: format!("{}{subfolder}/", self.prefix) }
    }

    /// The paths below this folder, in order.
    fn paths(&self) -> impl Iterator<Item = &str> {
        let from_here = self.files.range::<str, _>((Bound::Included(self.prefix.as_str()), Bound::Unbounded));
        from_here.map_while(|(path, _)| path.strip_prefix(&self.prefix))
    }
}

/// The path without the parts that lead nowhere or out of the folder, since side files are copied under their names.
fn kept_inside(path: &str) -> String {
    path.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | "..")).collect::<Vec<_>>().join("/")
}

/// Not a folder's own entry, nor what macOS adds to the archives that it makes.
pub(super) fn is_content(path: &str) -> bool {
    !path.ends_with('/') && !path.split('/').any(|part| part == "__MACOSX" || part.starts_with("._"))
}

impl Folder for Members {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.paths().filter(|path| !path.contains('/')).map(String::from).collect())
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        let mut names: Vec<_> = self.paths().filter_map(|path| path.split_once('/')).map(|(name, _)| name).collect();
        names.dedup();
        Ok(names.into_iter().map(String::from).collect())
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(self.inside(name)))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        self.files.get(&[&self.prefix, path].concat()).cloned().transpose()
    }
}
