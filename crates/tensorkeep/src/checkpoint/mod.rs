//! A file's contents, with what model they are and what was done to them.

mod changes;
mod history;
mod hub_cache;
#[cfg(all(feature = "pytorch", feature = "save"))]
mod pickles;
mod reading;
#[cfg(feature = "std")]
mod side_files;
mod values;
mod warnings;

use alloc::{collections::BTreeMap, string::String, vec::Vec};
use core::fmt;

use tensorkeep_core::{
    base::{Allow, Convention, Error, Policy, Result},
    tensor::Tensor,
};
use tensorkeep_formats::{Contents, Format};

pub use self::changes::{Change, Changes};
pub(crate) use self::hub_cache::Download;
use self::{history::History, values::FileValues};
use crate::model::Model;

/// Named tensors in order, with the values and metadata that came with them.
///
/// Opening one reads only its index and its configuration. It then reads from the handle that it opened, so replacing
/// or deleting the path changes nothing, and a write to the file in place gives an error. So does replacing a shard of a
/// folder that has more of them than the process can keep open.
///
/// ```no_run
/// use tensorkeep::Checkpoint;
///
/// let checkpoint = Checkpoint::open("model.pt")?;
/// for tensor in checkpoint.tensors() {
///     println!("{} {} {:?}", tensor.name(), tensor.dtype(), tensor.shape());
/// }
/// let weight = checkpoint.tensor("fc.weight")?.read()?.into_vec::<f32>()?;
/// checkpoint.save("model.safetensors")?;
/// # Ok::<(), tensorkeep::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Checkpoint {
    pub(crate) contents: Contents,
    pub(crate) model: Model,
    pub(crate) history: History,
    pub(crate) policy: Policy,
    file_values: FileValues,
    pub(crate) declines_hub_cache: bool,
}

impl Checkpoint {
    /// A checkpoint with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// That of a file which has just been read.
    #[cfg_attr(not(feature = "std"), expect(unused_mut))]
    pub(crate) fn opened(mut contents: Contents) -> Result<Self> {
        #[cfg(feature = "std")]
        let model = Model::read(&mut contents)?;
        #[cfg(not(feature = "std"))]
        let model = Model::default();
        Ok(Self { model, file_values: FileValues::of(&contents), contents, ..Self::default() })
    }

    /// Adds a [`TensorData`](crate::TensorData), or a [`Tensor`] of any checkpoint. Fails if the name is taken.
    pub fn insert(&mut self, name: &str, tensor: impl Into<Tensor>) -> Result<()> {
        self.push(tensor.into().named(name))?;
        self.history.note_inserted(name);
        Ok(())
    }

    /// Gives a tensor other values. It keeps its place, its id and, if the shape is the same, what is known of its layout.
    ///
    /// The tensors that are tied to it get them too. Fails if no tensor has the name.
    pub fn replace(&mut self, name: &str, tensor: impl Into<Tensor>) -> Result<()> {
        self.tensor(name)?;
        // A save compares it with the checkpoint as it was opened, which the first rules put in the history.
        if self.history.original.is_none() {
            *self = self.apply(&crate::rules::Rules::new())?;
        }
        let mut new = tensor.into();
        new.allows_lossy_cast |= self.policy.allows(Allow::LossyCast);
        let tied = self.ties().into_iter().find(|names| names.contains(&name)).unwrap_or_else(|| [name].into());
        for name in tied.into_iter().map(String::from).collect::<Vec<_>>() {
            let Some(old) = self.contents.get_mut(&name) else { continue };
            let mut new = new.clone().named(name.as_str());
            new.id = old.id;
            if new.shape() == old.shape() {
                new.layout = old.layout.clone();
            }
            *old = new;
        }
        Ok(())
    }

    /// For a checkpoint that is being made, whose history is the caller's to keep.
    pub(crate) fn push(&mut self, mut tensor: Tensor) -> Result<()> {
        tensor.allows_lossy_cast |= self.policy.allows(Allow::LossyCast);
        self.contents.push(tensor)
    }

    /// Keeps only the tensors that `keep` accepts.
    pub fn retain(&mut self, keep: impl FnMut(&Tensor) -> bool) {
        self.contents.retain(keep);
        self.history.note_retained(|name| self.contents.contains(name));
    }

    /// Every tensor, in the file's order. Nothing is read.
    pub fn tensors(&self) -> &[Tensor] {
        self.contents.tensors()
    }

    /// Whether a tensor has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.contents.contains(name)
    }

    /// The tensor with this name. The error for an unknown one suggests the nearest names.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.contents.tensor(name)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Tensor> {
        self.contents.get(name)
    }

    /// A tensor's place in [`tensors`](Self::tensors).
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.contents.position(name)
    }

    /// Each group of names that stand for one tensor, such as an embedding and the output layer that shares it.
    pub fn ties(&self) -> Vec<Vec<&str>> {
        self.contents.ties()
    }

    /// The text metadata of a safetensors or burnpack file.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.contents.metadata
    }

    /// The text metadata, to change what a save will carry.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.contents.metadata
    }

    /// Whose names and layouts the tensors follow, if the format or the metadata says.
    pub fn convention(&self) -> Option<Convention> {
        self.contents.convention
    }

    /// States whose names and layouts the tensors follow. It changes no tensor.
    pub fn set_convention(&mut self, convention: Convention) {
        self.contents.convention = Some(convention);
        self.history.note_convention(convention);
    }

    /// The format that it was opened from.
    pub fn format(&self) -> Option<Format> {
        self.contents.format()
    }

    /// The Python classes and functions that the file names, sorted. None of them is ever run.
    pub fn python_classes(&self) -> &[String] {
        &self.contents.origin.python_classes
    }

    /// The same model, values and metadata, with no tensors and no history.
    pub(crate) fn emptied(&self) -> Self {
        self.with_contents(self.contents.emptied())
    }

    fn with_contents(&self, contents: Contents) -> Self {
        let (model, file_values) = (self.model.clone(), self.file_values.clone());
        Self { contents, model, file_values, history: History::default(), ..*self }
    }

    /// Names this checkpoint's file in an error.
    pub(crate) fn blame(&self, error: Error) -> Error {
        self.contents.blame(error)
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Checkpoint");
        fields.field("file", &self.contents.origin.file).field("tensors", &self.tensors()).finish_non_exhaustive()
    }
}
