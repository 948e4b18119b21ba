//! From the tree of groups to named tensors and values.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{DType, Result, unsupported},
    io::Window,
    tensor::{Body, Tensor},
};

use super::{
    chunk_cache::Cache,
    dataset::Array,
    datatype::{Class, Dataspace, Datatype},
    file::{File, damaged, not_truncated},
    group::{self, Target},
    keras,
    object::{Kind, Object},
    values::Values,
};
use crate::{Contents, Format, Opening, Value, common::kernels, signatures};

type Entries = Vec<(String, Value)>;

pub(crate) fn read(whole: &Window, opening: &Opening) -> Result<Contents> {
    // Addresses count from the end of the user block.
    let start = signatures::hdf5_start(whole)?.unwrap_or(0);
    let window = &whole.slice(start, whole.len() - start)?;
    let (file, root) = File::open(window, opening)?;
    let mut walk = Walk {
        file: &file,
        values: Values::new(&file),
        cache: Arc::default(),
        checkpoint: Contents::new(),
        tensors: HashMap::new(),
        enclosing: Vec::new(),
        is_keras: false,
    };
    let entries = Object::read(&file, root).and_then(|group| walk.group(&group, root, "")).map_err(not_truncated)?;

    let Walk { mut checkpoint, cache, is_keras, .. } = walk;
    opening.check_expansion(checkpoint.tensors(), window.len().saturating_add(cache.total_len.load(Relaxed)))?;
    if !entries.is_empty() {
        checkpoint.values = Value::Map(entries);
    }
    if is_keras {
        kernels::mark_in_out(&mut checkpoint);
    }
    checkpoint.set_format(Format::Hdf5);
    Ok(checkpoint)
}

struct Walk<'a> {
    file: &'a File<'a>,
    values: Values<'a>,
    cache: Arc<Cache>,
    checkpoint: Contents,
    /// The place in the checkpoint of each dataset so far, by its address. Another link to one is a tie.
    tensors: HashMap<u64, usize>,
    /// The addresses of the groups around the present one. A link to one of them is not followed.
    enclosing: Vec<u64>,
    is_keras: bool,
}

impl Walk<'_> {
    /// Adds the tensors below a group, with `prefix` before their names, and returns its values.
    fn group(&mut self, group: &Object<'_>, address: u64, prefix: &str) -> Result<Entries> {
        let (mut entries, links) = (self.values.attributes(group)?, group::links(group)?);
        if self.enclosing.is_empty() {
            self.is_keras = keras::is_root(&entries, links.iter().map(|(name, _)| name.as_str()));
        }
        self.enclosing.push(address);
        self.file.opening.limits.check_nesting(self.enclosing.len())?;
        for (name, target) in links {
            self.file.opening.index.spend_allocation((prefix.len() + name.len()) as u64)?;
            let path = [prefix, &name].concat();
            match target {
                Target::Object(address) if self.enclosing.contains(&address) => {}
                Target::Object(address) => self.member(address, name, &path, &mut entries)?,
                Target::Soft(other_path) => self.file.push(&mut entries, (name, Value::Text(other_path)))?,
                Target::External(other_file) => {
                    let error = unsupported!("it is a link into the file `{other_file}`; open that file for it");
                    self.add(Tensor::new(DType::U8, [1].into(), Body::Unreadable(error)), &path)?;
                }
            }
        }
        self.enclosing.pop();
        Ok(entries)
    }

    /// Adds the tensors of a group's member, and puts its values among the group's `entries`.
    fn member(&mut self, address: u64, name: String, path: &str, entries: &mut Entries) -> Result<()> {
        if let Some(&place) = self.tensors.get(&address) {
            return self.add(self.checkpoint.tensors()[place].clone(), path);
        }
        let object = Object::read(self.file, address)?;
        if object.has(Kind::Layout) {
            let done = self.dataset(&object, address, name, path, entries);
            return done.map_err(|error| not_truncated(error).at_tensor(path));
        }
        if !object.has(Kind::SymbolTable) && !object.has(Kind::LinkInfo) && !object.has(Kind::Datatype) {
            return Err(damaged("object").at_tensor(path));
        }
        let inner = self.group(&object, address, &format!("{path}."))?;
        if !inner.is_empty() {
            self.file.push(entries, (name, Value::Map(inner)))?;
        }
        Ok(())
    }

    fn dataset(
        &mut self,
        dataset: &Object<'_>,
        address: u64,
        name: String,
        path: &str,
        entries: &mut Entries,
    ) -> Result<()> {
        let message = |kind| dataset.find(kind)?.ok_or_else(|| damaged("dataset"));
        let mut attributes = self.values.attributes(dataset)?;
        let datatype = keras::named_type(Datatype::parse(&mut message(Kind::Datatype)?)?, &mut attributes);
        for (attribute, value) in attributes {
            self.file.opening.index.spend_allocation(name.len() as u64)?;
            self.file.push(entries, (format!("{name}@{attribute}"), value))?;
        }
        let Some(space) = Dataspace::parse(self.file, &mut message(Kind::Dataspace)?)? else {
            return self.file.push(entries, (name, Value::Null));
        };

        let array = Array { datatype, space };
        let elements = array.elements_of(dataset, &self.cache)?;
        let listed = |type_name, bytes| Tensor::of_unknown_type(type_name, bytes, array.space.shape.as_slice().into());
        let tensor = match datatype.class {
            Class::FixedText | Class::HeapText if elements.has_data() => {
                let text = self.values.value_of(&array, elements)?;
                return self.file.push(entries, (name, text));
            }
            Class::Number(_) | Class::FixedText | Class::HeapText => elements,
            Class::Opaque => listed("HDF5 opaque", elements)?,
            Class::Other(type_name) => listed(type_name, elements)?,
        };
        self.tensors.insert(address, self.checkpoint.tensors().len());
        self.add(tensor, path)
    }

    fn add(&mut self, tensor: Tensor, path: &str) -> Result<()> {
        self.file.opening.add(&mut self.checkpoint, tensor.named(path))
    }
}
