//! Named tensors and other values, whatever format they came from.

use alloc::{collections::BTreeMap, string::String, sync::Arc, vec::Vec};
use core::fmt;

use hashbrown::HashMap;

use super::positions::Positions;
#[cfg(feature = "std")]
use crate::checkpoint::SideFiles;
use crate::{
    base::{Convention, Error, ErrorKind, IndexMap, Result, nearest},
    checkpoint::{Changes, Outdated, Structure, Value, Warning},
    tensor::{
        Tensor, TensorData, TensorReader,
        read::{self, Coverage},
    },
};

/// Named tensors in order, with the values and metadata that came with them.
///
/// Opening one reads only its index. It then reads from the handle that it opened, so replacing or deleting the path
/// changes nothing, and a write to the file in place gives an error. So does replacing a shard of a folder that has more
/// of them than the process can keep open.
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
    /// Shared with clones, and with the memory of the file as it was opened, until one of them changes.
    pub(super) tensors: Arc<Vec<Tensor>>,
    positions: Positions,
    pub(crate) values: Value,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) convention: Option<Convention>,
    /// Names that a save leaves out, each with the name of the tensor that it is tied to.
    pub(crate) aliases: Vec<(String, String)>,
    pub(crate) origin: Origin,
    pub(crate) changes: Arc<Changes>,
}

/// What is known of the file that a checkpoint was opened from.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub(crate) file: Option<String>,
    /// The name under which the table of formats has it.
    pub(crate) format: Option<&'static str>,
    pub(crate) python_classes: Vec<String>,
    /// The parts of the file that have checksums and are no tensors, as bytes.
    pub(crate) other_members: Vec<Tensor>,
    /// If the file is a graph, its shapes, axes, factors and text. They are no weights, but tell two graphs apart.
    pub(crate) graph_literals: Option<Vec<Tensor>>,
    pub(crate) warnings: Vec<Warning>,
    /// The tensors whose names were made up by an exporter, each with the name that it likely had before.
    pub(crate) likely_names: Arc<[(String, String)]>,
    pub(crate) structure: Structure,
    pub(crate) outdated: Outdated,
    /// The files of its folder that it is read from.
    #[cfg(feature = "std")]
    pub(crate) own_files: Vec<String>,
    pub(crate) subtree: Option<Arc<super::subtree::Subtree>>,
    #[cfg(feature = "std")]
    pub(crate) side_files: Option<Arc<SideFiles>>,
    #[cfg(feature = "std")]
    pub(crate) declines_hub_cache: bool,
}

impl Origin {
    /// They are sorted only once the whole checkpoint is open, in [`Checkpoint::opened_from`].
    pub(crate) fn add_classes(&mut self, other: &Self) {
        self.python_classes.extend_from_slice(&other.python_classes);
    }
}

impl Checkpoint {
    /// A checkpoint with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a [`TensorData`], or a [`Tensor`] of any checkpoint. Fails if the name is taken.
    pub fn insert(&mut self, name: &str, tensor: impl Into<Tensor>) -> Result<()> {
        self.push(tensor.into().named(name))
    }

    pub(crate) fn push(&mut self, tensor: Tensor) -> Result<()> {
        if !self.positions.add(tensor.name(), &self.tensors) {
            return Err(Error::from(ErrorKind::DuplicateName).at_tensor(&tensor.name));
        }
        Arc::make_mut(&mut self.tensors).push(tensor);
        Ok(())
    }

    pub(crate) fn reserve(&mut self, count: usize) {
        self.positions.reserve(count, &self.tensors);
    }

    /// Keeps only the tensors that `keep` accepts.
    pub fn retain(&mut self, keep: impl FnMut(&Tensor) -> bool) {
        Arc::make_mut(&mut self.tensors).retain(keep);
        self.positions = Positions::of(&self.tensors);
    }

    /// Every tensor, in the file's order. Nothing is read.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// Whether a tensor has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// The tensor with this name. The error for an unknown one suggests the nearest names.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.get(name).ok_or_else(|| {
            let nearest = nearest(name, self.tensors.iter().map(Tensor::name));
            self.blame(ErrorKind::UnknownName { name: name.into(), nearest }.into())
        })
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Tensor> {
        self.position(name).map(|index| &self.tensors[index])
    }

    /// A tensor's place in [`tensors`](Self::tensors).
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name, &self.tensors)
    }

    /// The tensor must keep its name.
    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Tensor> {
        self.position(name).map(|index| &mut Arc::make_mut(&mut self.tensors)[index])
    }

    /// Each group of names that stand for one tensor, such as an embedding and the output layer that shares it.
    pub fn ties(&self) -> Vec<Vec<&str>> {
        let mut groups: IndexMap<_, Vec<&str>> = IndexMap::default();
        for tensor in self.tensors() {
            if let Some(identity) = tensor.identity() {
                groups.entry(identity).or_default().push(tensor.name());
            }
        }
        groups.into_values().filter(|names| names.len() > 1).collect()
    }

    /// The tree of values that are not tensors.
    ///
    /// Rules leave it whole, though after [`subtree`](crate::Rules::subtree) a save carries only that branch of it.
    pub fn values(&self) -> &Value {
        &self.values
    }

    /// The tree of values, to change what a save will carry.
    pub fn values_mut(&mut self) -> &mut Value {
        &mut self.values
    }

    /// The branch of [`values`](Self::values) at a dotted path. The error for an unknown one suggests the nearest.
    pub fn value(&self, path: &str) -> Result<&Value> {
        self.values.require(path).map_err(|error| self.blame(error))
    }

    /// The text metadata of a safetensors or burnpack file.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The text metadata, to change what a save will carry.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// Whose names and layouts the tensors follow, if the format or the metadata says.
    pub fn convention(&self) -> Option<Convention> {
        self.convention
    }

    /// States whose names and layouts the tensors follow. It changes no tensor.
    pub fn set_convention(&mut self, convention: Convention) {
        self.convention = Some(convention);
    }

    /// The Python classes and functions that the file names, sorted. None of them is ever run.
    pub fn python_classes(&self) -> &[String] {
        &self.origin.python_classes
    }

    /// What the rules that made this checkpoint did. It is empty for one that no rules made.
    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    /// The signs that this checkpoint is partial, guessed at or still encoded. Show them to your user.
    ///
    /// Opening gives the first of them. Rules keep those, and add their own after them.
    pub fn warnings(&self) -> &[Warning] {
        &self.origin.warnings
    }

    /// Adds a warning, unless it is there already.
    pub(crate) fn warn(&mut self, warning: Warning) {
        if !self.origin.warnings.contains(&warning) {
            self.origin.warnings.push(warning);
        }
    }

    /// The folder that it was opened from or in. One opened from bytes or a [`Source`](crate::Source) has none.
    #[cfg(feature = "std")]
    pub(crate) fn side_files(&self) -> Option<&SideFiles> {
        self.origin.side_files.as_deref()
    }

    /// A JSON file beside the weights, such as `config.json`, if there is one.
    #[cfg_attr(not(feature = "std"), allow(unused_variables))]
    pub(crate) fn side_json(&self, path: &str) -> Result<Option<Arc<serde_json::Value>>> {
        #[cfg(feature = "std")]
        if let Some(files) = self.side_files() {
            return files.json(path);
        }
        Ok(None)
    }

    /// The same values, metadata and origin, with no tensors.
    pub(crate) fn emptied(&self) -> Self {
        let (values, metadata, origin) = (self.values.clone(), self.metadata.clone(), self.origin.clone());
        Self { values, metadata, origin, convention: self.convention, ..Self::default() }
    }

    /// Reads every tensor on every core, and checks every checksum that covers one.
    ///
    /// Tied tensors share their memory, and those of a checkpoint that is itself in memory may borrow from it.
    pub fn read_all(&self) -> Result<BTreeMap<String, TensorData>> {
        self.prepare_load()?;
        let tensors: Vec<_> = self.tensors.iter().collect();
        let values = self.read_checked(TensorReader::new(), &tensors)?;
        Ok(tensors.iter().map(|tensor| tensor.name().into()).zip(values).collect())
    }

    /// Streams every tensor's bytes to `consume`, in order and through a few megabytes of memory.
    ///
    /// It gets the tensor's index in [`tensors`](Self::tensors) and its next whole elements, at least once a tensor.
    /// Trust the bytes only once this returns `Ok`: a checksum can fail after some of what it covers was consumed.
    pub fn read_chunks<E: From<Error>>(&self, mut consume: impl FnMut(usize, &[u8]) -> Result<(), E>) -> Result<(), E> {
        let tensors: Vec<_> = self.tensors.iter().collect();
        read::stream(&tensors, Coverage::WholeStorages, |chunk| consume(chunk.index, chunk.bytes)).map(drop)
    }

    /// A copy that is wholly in memory, and has no more use for the file.
    pub fn materialize(&self) -> Result<Self> {
        let mut copy = self.clone();
        copy.origin.other_members.clear();
        copy.origin.structure = Structure::default();
        let mut tensors: Vec<_> = Arc::make_mut(&mut copy.tensors).iter_mut().collect();
        unnamed_tensors(&mut copy.values, &mut tensors);
        tensors.extend(copy.origin.graph_literals.iter_mut().flatten());
        tensors.retain(|tensor| tensor.has_data());

        let originals: Vec<Tensor> = tensors.iter().map(|tensor| (**tensor).clone()).collect();
        let values = self.read_checked(TensorReader::never_borrowing(), &originals.iter().collect::<Vec<_>>())?;
        let mut first_with = HashMap::new();
        for ((tensor, original), data) in tensors.into_iter().zip(&originals).zip(values) {
            let first = first_with.entry(original.identity()).or_insert_with(|| data.clone().into());
            tensor.body = Tensor::from(data).body;
            if original.identity().is_some() {
                tensor.tie_to(first);
            }
        }
        Ok(copy)
    }

    fn read_checked(&self, mut reader: TensorReader, tensors: &[&Tensor]) -> Result<Vec<TensorData>> {
        let values = reader.read(tensors).map_err(|error| self.blame(error))?;
        reader.finish().map_err(|error| self.blame(error))?;
        Ok(values)
    }

    /// Notes the file on what was opened from it, or on the error.
    pub(crate) fn opened_from(file: Option<&str>, opened: Result<Self>) -> Result<Self> {
        let mut checkpoint = opened.map_err(|error| error.in_file(file))?;
        checkpoint.origin.file = file.map(String::from);
        checkpoint.origin.python_classes.sort_unstable();
        checkpoint.origin.python_classes.dedup();
        Ok(checkpoint)
    }

    /// Names this checkpoint's file in an error.
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.in_file(self.origin.file.as_deref())
    }
}

pub(super) fn unnamed_tensors<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Tensor>) {
    match value {
        Value::Tensor(tensor) => found.push(tensor),
        Value::List(items) => items.iter_mut().for_each(|item| unnamed_tensors(item, found)),
        Value::Map(entries) => entries.iter_mut().for_each(|(_, value)| unnamed_tensors(value, found)),
        Value::Object { content, .. } => unnamed_tensors(content, found),
        _ => {}
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Checkpoint");
        fields.field("file", &self.origin.file).field("tensors", &self.tensors).finish_non_exhaustive()
    }
}
