//! From a pickle's graph of objects to named tensors and a tree of values.

use std::borrow::Cow;

use tensorkeep_core::{
    base::{Convention, Result, allocation},
    tensor::Tensor,
};

use super::{
    leaves,
    members::{Key, Member, Members},
    quantized_modules,
    script::{self, ScriptClasses},
    storage::Storages,
    tensors::Rebuilder,
};
use crate::{
    Contents, Format, Opening, ROOT_TENSOR, Value,
    common::cost,
    containers::pickle::{Id, Pickle},
    pieces::MESH_RANK_LISTS,
};

/// What a container knows beside its main pickle.
pub(super) struct Container<'a> {
    pub(super) storages: &'a mut dyn Storages,
    pub(super) format: Format,
    /// The size of all that it holds.
    pub(super) stored: u64,
    pub(super) classes: Option<&'a ScriptClasses>,
}

/// The checkpoint that `pickle` describes.
pub(super) fn checkpoint(pickle: &Pickle, container: Container<'_>, opening: &Opening) -> Result<Contents> {
    let Container { storages, format, stored, classes } = container;
    let mut walk = Walk {
        rebuilder: Rebuilder::new(pickle, storages, opening),
        classes,
        opening,
        checkpoint: Contents::new(),
        unnamed: Vec::new(),
        path: String::new(),
        ancestors: Vec::new(),
        seen: vec![false; pickle.len()],
        modules: vec![false; pickle.len()],
    };
    let values = walk.visit(pickle.root, true)?.unwrap_or_default();
    let mut checkpoint = walk.checkpoint;
    opening.check_expansion(checkpoint.tensors().iter().chain(&walk.unnamed), stored)?;

    let mut classes: Vec<_> = pickle.globals().collect();
    classes.sort_unstable();
    classes.dedup();
    let is_bare = matches!(format, Format::Pickle | Format::Joblib);
    let from_pytorch = !is_bare || classes.iter().any(|class| class.starts_with("torch."));
    checkpoint.convention = from_pytorch.then_some(Convention::PyTorch);
    checkpoint.origin.is_nested |= !values.is_empty();
    checkpoint.values = values;
    checkpoint.set_format(format);
    checkpoint.origin.python_classes = classes.into_iter().map(String::from).collect();
    Ok(checkpoint)
}

struct Walk<'a> {
    rebuilder: Rebuilder<'a>,
    classes: Option<&'a ScriptClasses>,
    opening: &'a Opening,
    checkpoint: Contents,
    unnamed: Vec<Tensor>,
    path: String,
    ancestors: Vec<Id>,
    seen: Vec<bool>,
    /// Which of those that were seen are modules.
    modules: Vec<bool>,
}

impl Walk<'_> {
    /// The object's value, or `None` if nothing is left of it once its tensors have their names.
    fn visit(&mut self, id: Id, named: bool) -> Result<Option<Value>> {
        let again = std::mem::replace(&mut self.seen[id.index()], true);
        let name = if self.ancestors.is_empty() { ROOT_TENSOR } else { &self.path };
        let tensor = self.rebuilder.tensor(id).transpose().map(|tensor| self.opening.tolerate(tensor));
        if let Some(tensor) = tensor.transpose().map_err(|error| error.at_tensor(name))? {
            let placed = self.place(tensor.named(name), named, again)?;
            return if placed.is_some() { Ok(placed) } else { self.tensor_attributes(id) };
        }
        if let Some(leaf) = leaves::leaf(self.rebuilder.pickle, id, &self.opening.index)? {
            // Picklers share every small number and repeated word, so only what is long counts as a repeat.
            let len = match &leaf {
                Value::Text(text) => text.len(),
                Value::Bytes(bytes) => bytes.len(),
                _ => 0,
            };
            self.repeat(len as u64, again && len > size_of::<Value>())?;
            return Ok(Some(leaf));
        }
        // Modules point at each other from plain attributes, and following every path would never end.
        if self.ancestors.contains(&id) || (self.modules[id.index()] && !named) {
            return Ok(Some(Value::Null));
        }
        self.opening.limits.check_nesting(self.ancestors.len() + 1)?;
        self.ancestors.push(id);
        let value = self.visit_members(id, named, again);
        self.ancestors.pop();
        value
    }

    fn place(&mut self, tensor: Tensor, named: bool, again: bool) -> Result<Option<Value>> {
        let cost = cost::tensor(&tensor);
        self.repeat(cost, again)?;
        if named {
            return self.opening.add(&mut self.checkpoint, tensor).map(|()| None);
        }
        self.opening.index.spend(2 * cost)?;
        self.unnamed.push(tensor.clone());
        Ok(Some(Value::Tensor(tensor.into())))
    }

    /// The Python attributes of a named tensor, if there are tensors among them that would otherwise vanish.
    fn tensor_attributes(&mut self, id: Id) -> Result<Option<Value>> {
        let call =
            self.rebuilder.pickle.call(id).filter(|(name, _)| {
                ["_with_state", "_from_type", "_from_type_v2"].iter().any(|end| name.ends_with(end))
            });
        let Some(&state) = call.and_then(|(_, call)| call.args.get(3)).filter(|_| !self.ancestors.contains(&id)) else {
            return Ok(None);
        };
        let before = self.unnamed.len();
        self.ancestors.push(id);
        let attributes = self.visit(state, false);
        self.ancestors.pop();
        Ok(attributes?.filter(|_| self.unnamed.len() > before))
    }

    fn visit_members(&mut self, id: Id, named: bool, again: bool) -> Result<Option<Value>> {
        let pickle = self.rebuilder.pickle;
        let mut members = Members::of(pickle, script::untagged(pickle, id));
        self.classes.iter().for_each(|classes| script::keep_to_state_dict(&mut members, pickle, classes));
        self.modules[id.index()] = members.is_module;
        let is_flat_root = self.ancestors.len() == 1 && members.keyed && members.class.is_none();
        self.checkpoint.origin.is_nested |= !is_flat_root;
        let size = size_of::<Value>() * (1 + members.list.len()) + members.class.map_or(0, str::len);
        self.repeat(size as u64, again)?;
        self.opening.index.spend((size + members.searched) as u64)?;
        if self.ancestors.len() == 1 {
            self.checkpoint.reserve(members.list.len());
        }
        let (mut entries, mut items) = (Vec::new(), Vec::new());
        let mut only_tensors = !members.list.is_empty();
        for (position, member) in members.list.iter().enumerate() {
            let key = self.key(member, position, again)?;
            // Every `DTensor` points at its mesh, which lists all the ranks. One copy of that list is enough.
            if self.seen[member.value.index()] && MESH_RANK_LISTS.contains(&&*key) {
                continue;
            }
            let parent_len = self.path.len();
            self.path.extend([if self.ancestors.len() > 1 { "." } else { "" }, &key]);
            let child = self.visit(member.value, named && member.named)?;
            self.path.truncate(parent_len);
            only_tensors &= child.is_none();
            match child {
                Some(child) if members.keyed => self.opening.index.push(&mut entries, (key, child))?,
                None if members.keyed => {}
                child => self.opening.index.push(&mut items, child.unwrap_or_default())?,
            }
        }
        if named {
            self.name_numbers(&members, again)?;
        }
        if only_tensors {
            return Ok(None);
        }
        let content = if members.keyed { Value::Map(entries) } else { Value::List(items) };
        Ok(Some(match members.class {
            Some(class) => Value::Object { class: class.into(), content: content.into() },
            None => content,
        }))
    }

    fn name_numbers(&mut self, members: &Members<'_>, again: bool) -> Result<()> {
        for &(key, number) in &members.numbers {
            let Some(tensor) = quantized_modules::scalar(self.rebuilder.pickle, number)? else { continue };
            let name = if self.ancestors.len() > 1 { [&self.path, ".", key].concat() } else { key.into() };
            self.opening.index.spend(cost::STORAGE)?;
            self.place(tensor.named(name), true, again)?;
        }
        Ok(())
    }

    fn key(&mut self, member: &Member, position: usize, again: bool) -> Result<String> {
        let key = match member.key {
            Key::Index(index) => return Ok(index.to_string()),
            Key::Text(text) => Cow::from(*text),
            Key::Object(id) if let Some(text) = self.rebuilder.pickle.text(id) => text.into(),
            Key::Object(id) => leaves::key(self.rebuilder.pickle, id, position, &self.opening.index)?.into(),
        };
        self.repeat(key.len() as u64, again)?;
        // It stands in the tree, and in the path.
        self.opening.index.spend(allocation(key.len() as u64) + key.len() as u64)?;
        Ok(key.into())
    }

    /// Counts `bytes` as a repeat, if the object was met before.
    fn repeat(&self, bytes: u64, again: bool) -> Result<()> {
        if again { self.opening.repeated.spend(bytes) } else { Ok(()) }
    }
}
