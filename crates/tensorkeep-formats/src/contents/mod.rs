//! What a file holds, whatever its format: named tensors, other values and metadata. It knows nothing of models or rules.

mod dedupe;
mod original;
mod positions;

use alloc::{collections::BTreeMap, string::String, sync::Arc, vec::Vec};

#[cfg(feature = "std")]
use tensorkeep_core::io::Folder;
use tensorkeep_core::{
    base::{Convention, Error, ErrorKind, IndexMap, Result, Warning, nearest},
    tensor::Tensor,
};

pub use self::dedupe::{dedupe, dedupe_by};
pub(crate) use self::original::Original;
use self::positions::Positions;
use crate::{Format, Value};

#[derive(Clone, Default)]
pub struct Contents {
    /// Shared with clones, and with the memory of the file as it was opened, until one of them changes.
    tensors: Arc<Vec<Tensor>>,
    positions: Positions,
    pub values: Value,
    pub metadata: BTreeMap<String, String>,
    pub convention: Option<Convention>,
    /// Names that a save leaves out, each with the name of the tensor that it is tied to.
    pub aliases: Vec<(String, String)>,
    pub origin: Origin,
}

/// What is known of the file that they were read from.
#[derive(Clone, Default)]
pub struct Origin {
    pub file: Option<String>,
    pub format: Option<Format>,
    pub python_classes: Vec<String>,
    /// The parts of the file that have checksums and are no tensors, as bytes.
    pub other_members: Vec<Tensor>,
    /// If the file is a graph, its shapes, axes, factors and text. They are no weights, but tell two graphs apart.
    pub graph_literals: Option<Vec<Tensor>>,
    pub warnings: Vec<Warning>,
    /// The tensors whose names were made up by an exporter, each with the name that it likely had before.
    pub likely_names: Arc<[(String, String)]>,
    /// Set if a save can keep the structure of its pickle.
    pub pickle: Option<Arc<Original>>,
    /// Whether that pickle is anything but one flat dict of tensors.
    pub is_nested: bool,
    /// The folder that it was opened from or in.
    #[cfg(feature = "std")]
    pub folder: Option<Arc<dyn Folder>>,
    /// The files of that folder that it is read from.
    #[cfg(feature = "std")]
    pub own_files: Vec<String>,
}

impl Origin {
    /// They are sorted only once the whole checkpoint is open, in [`Contents::opened_from`].
    pub(crate) fn add_classes(&mut self, other: &Self) {
        self.python_classes.extend_from_slice(&other.python_classes);
    }
}

impl Contents {
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails if the tensor's name is taken.
    pub fn push(&mut self, tensor: Tensor) -> Result<()> {
        if !self.positions.add(tensor.name(), &self.tensors) {
            return Err(Error::from(ErrorKind::DuplicateName).at_tensor(&tensor.name));
        }
        Arc::make_mut(&mut self.tensors).push(tensor);
        Ok(())
    }

    pub fn reserve(&mut self, count: usize) {
        self.positions.reserve(count, &self.tensors);
    }

    pub fn retain(&mut self, keep: impl FnMut(&Tensor) -> bool) {
        Arc::make_mut(&mut self.tensors).retain(keep);
        self.positions = Positions::of(&self.tensors);
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensors must keep their names.
    pub fn tensors_mut(&mut self) -> &mut [Tensor] {
        Arc::make_mut(&mut self.tensors).as_mut_slice()
    }

    /// The named tensors, and those among the values.
    pub fn all_tensors_mut(&mut self) -> Vec<&mut Tensor> {
        let literals = self.origin.graph_literals.iter_mut().flatten();
        Arc::make_mut(&mut self.tensors).iter_mut().chain(self.values.tensors_mut()).chain(literals).collect()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// Like [`get`](Self::get), with an error that suggests the nearest names.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.get(name).ok_or_else(|| {
            let nearest = nearest(name, self.tensors.iter().map(Tensor::name));
            self.blame(ErrorKind::UnknownName { name: name.into(), nearest }.into())
        })
    }

    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.position(name).map(|index| &self.tensors[index])
    }

    /// A tensor's place in [`tensors`](Self::tensors).
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name, &self.tensors)
    }

    /// The tensor must keep its name.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Tensor> {
        self.position(name).map(|index| &mut self.tensors_mut()[index])
    }

    /// Each group of names that stand for one tensor.
    pub fn ties(&self) -> Vec<Vec<&str>> {
        let mut groups: IndexMap<_, Vec<&str>> = IndexMap::default();
        for tensor in self.tensors() {
            if let Some(identity) = tensor.identity() {
                groups.entry(identity).or_default().push(tensor.name());
            }
        }
        groups.into_values().filter(|names| names.len() > 1).collect()
    }

    pub fn format(&self) -> Option<Format> {
        self.origin.format
    }

    pub(crate) fn set_format(&mut self, format: Format) {
        self.origin.format = Some(format);
    }

    /// Adds a warning, unless it is there already.
    pub fn warn(&mut self, warning: Warning) {
        if !self.origin.warnings.contains(&warning) {
            self.origin.warnings.push(warning);
        }
    }

    /// The same values, metadata and origin, with no tensors.
    pub fn emptied(&self) -> Self {
        let (values, metadata, origin) = (self.values.clone(), self.metadata.clone(), self.origin.clone());
        Self { values, metadata, origin, convention: self.convention, ..Self::default() }
    }

    /// Notes the file on what was opened from it, or on the error.
    pub(crate) fn opened_from(file: Option<&str>, opened: Result<Self>) -> Result<Self> {
        let mut contents = opened.map_err(|error| error.in_file(file))?;
        contents.origin.file = file.map(String::from);
        contents.origin.python_classes.sort_unstable();
        contents.origin.python_classes.dedup();
        Ok(contents)
    }

    /// Names their file in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.in_file(self.origin.file.as_deref())
    }
}
