//! A pickled file's Python objects as plain data, for a program that can make them anew.

use std::{mem, sync::Arc};

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Budget, Result, shape},
    io::Cursor,
    tensor::{Body, Storage, Tensor},
};

use super::{fresh_opening, package::Package};
use crate::{
    Contents, Format, Value,
    containers::pickle::{self, Id, Node, Pickle},
    pytorch::{leaves, storage::class_name, tensors::Rebuilder},
};

/// Every Python object in a file. They refer to each other by their places in [`list`](Self::list).
#[derive(Debug)]
#[non_exhaustive]
pub struct Objects {
    /// The objects. One that several others refer to is shared, and references can form cycles.
    pub list: Vec<Object>,
    /// The object that was saved.
    pub root: usize,
}

impl Objects {
    /// The tensors among them.
    #[doc(hidden)]
    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.list.iter_mut().filter_map(|object| match object {
            Object::Call(call) => call.tensor.as_mut(),
            Object::Stored { tensor, .. } => Some(&mut **tensor),
            _ => None,
        })
    }

    /// Sets [`Call::is_plain_tensor`] wherever it holds.
    fn mark_plain_tensors(&mut self) {
        let storage_of = |tensor: &Tensor| match &tensor.body {
            Body::View(view) => Some(Arc::as_ptr(&view.storage)),
            _ => None,
        };
        // A storage may stand several times in the pickle, and each of those may be referred to several times.
        let mut uses: HashMap<_, usize> = HashMap::new();
        let (mut waiting, mut is_reached) = (vec![self.root], vec![false; self.list.len()]);
        while let Some(place) = waiting.pop() {
            if let Object::Stored { tensor, .. } = &self.list[place] {
                *uses.entry(storage_of(tensor)).or_default() += 1;
            } else if !mem::replace(&mut is_reached[place], true) {
                waiting.extend(self.list[place].references());
            }
        }
        let is_plain = |object: &Object| {
            let Object::Call(call) = object else { return false };
            let (Some(tensor), &[storage, _, _, strides, requires_grad, hooks]) = (&call.tensor, &call.args[..]) else {
                return false;
            };
            let (Body::View(view), Object::Stored { tensor: storage, .. }) = (&tensor.body, &self.list[storage]) else {
                return false;
            };
            let has_no_hooks = matches!(&self.list[hooks], Object::Call(hooks) if hooks.entries.is_empty());
            call.function == "torch._utils._rebuild_tensor_v2"
                && call.state.is_none()
                && matches!(self.list[requires_grad], Object::Plain(Value::Bool(false)))
                && has_no_hooks
                && uses.get(&storage_of(storage)) == Some(&1)
                && tensor.byte_len() == view.storage.len()
                && self.is_tuple_of(strides, &shape::row_major(&tensor.shape, 1))
        };
        let marks: Vec<bool> = self.list.iter().map(is_plain).collect();
        for (object, is_plain) in self.list.iter_mut().zip(marks) {
            if let Object::Call(call) = object {
                call.is_plain_tensor = is_plain;
            }
        }
    }

    fn is_tuple_of(&self, place: usize, numbers: &[u64]) -> bool {
        let Object::Tuple(items) = &self.list[place] else { return false };
        let is = |(&item, &number): (&usize, &u64)| matches!(self.list[item], Object::Plain(Value::Int(own)) if own == number.into());
        items.len() == numbers.len() && items.iter().zip(numbers).all(is)
    }

    /// So that an error in reading a tensor says which it is.
    fn name_as_in(&mut self, named: &Contents) {
        let names: HashMap<_, _> =
            named.tensors().iter().filter_map(|tensor| Some((tensor.identity()?, &tensor.name))).collect();
        for tensor in self.tensors_mut() {
            if let Some(&name) = tensor.identity().and_then(|identity| names.get(&identity)) {
                tensor.name.clone_from(name);
            }
        }
    }
}

/// One of a file's [`Objects`].
#[derive(Debug)]
pub enum Object {
    /// `None`, a boolean, a number, a text or bytes.
    Plain(Value),
    /// Bytes that are still in the file, as a tensor of one axis. They may be all of an array.
    Bytes(Box<Tensor>),
    /// An integer beyond 64 bits, in decimal.
    BigInt(String),
    /// A tuple.
    Tuple(Vec<usize>),
    /// A class or a function.
    Global {
        /// The module that has it.
        module: String,
        /// Its name there, with dots if it lies inside a class.
        name: String,
    },
    /// What lies outside the pickle: a storage, as a tensor of one axis, or in the oldest files a whole tensor.
    Stored {
        /// Its values. References to one storage give tied tensors.
        tensor: Box<Tensor>,
        /// The class of a storage, such as `torch.FloatStorage`.
        class: Option<String>,
        /// The device that a storage was saved from, such as `cuda:0`.
        device: Option<String>,
    },
    /// An instance of a class or the result of a function. Lists, dicts and sets are calls of `builtins.list` and so on.
    Call(Box<Call>),
}

impl Object {
    /// The places of the objects that it refers to.
    pub fn references(&self) -> Vec<usize> {
        match self {
            Self::Tuple(items) => items.clone(),
            Self::Call(call) => {
                let singles = [Some(call.callable), call.base, call.keywords, call.state].into_iter().flatten();
                let entries = call.entries.iter().flat_map(|&(key, value)| [key, value]);
                singles.chain(entries).chain(call.args.iter().chain(&call.items).copied()).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// How Python would make an object. None of it has been run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call {
    /// The class or function, as `module.name`. It is empty if the file has some other object called.
    pub function: String,
    /// The object that is called, whatever it is.
    pub callable: usize,
    /// Whether the class is not called, and only its `__new__` is.
    pub is_new: bool,
    /// The built-in class whose `__new__` makes the instance, in protocols 0 and 1.
    pub base: Option<usize>,
    /// What it is called with.
    pub args: Vec<usize>,
    /// The dict of its keyword arguments.
    pub keywords: Option<usize>,
    /// What is then appended or added to the result.
    pub items: Vec<usize>,
    /// The keys and values that are then set in it.
    pub entries: Vec<(usize, usize)>,
    /// What its `__setstate__` is given.
    pub state: Option<usize>,
    /// The tensor that it stands for, if it makes one.
    pub tensor: Option<Tensor>,
    /// Whether that tensor's values are all there is to it: it is contiguous, needs no gradient, and is all of a storage
    /// that nothing else uses.
    pub is_plain_tensor: bool,
}

impl Contents {
    /// The Python objects of the PyTorch file or pickle that it was opened from, whatever has changed since.
    ///
    /// It is `None` for other formats, even an archive or a folder of ranks that holds such files, and for TorchScript,
    /// whose objects mean nothing without their code.
    pub fn objects(&self) -> Result<Option<Objects>> {
        use Format::{Joblib, PyTorchLegacy, PyTorchTar, PyTorchZip};
        let is_one_pickle =
            |format: &Format| matches!(format, PyTorchZip | PyTorchLegacy | PyTorchTar | Format::Pickle | Joblib);
        let format = self.format().filter(is_one_pickle);
        let Some((original, format)) = self.origin.pickle.as_deref().zip(format) else { return Ok(None) };
        let list = || {
            let opening = fresh_opening(original);
            let package = Package::open(original, format, &opening)?;
            let pickle = pickle::load(&mut Cursor::new(package.pickle.clone()), &opening.index)?;
            let mut storages = package.old_storages(&pickle)?;
            let named = package.checkpoint(&pickle, &mut *storages, &fresh_opening(original))?;
            let opening = fresh_opening(original);
            let mut rebuilder = Rebuilder::new(&pickle, &mut *storages, &opening);
            let list = pickle.nodes().map(|(id, _)| describe(&mut rebuilder, id)).collect::<Result<_>>()?;
            let mut objects = Objects { list, root: pickle.root.index() };
            objects.name_as_in(&named);
            objects.mark_plain_tensors();
            Ok(objects)
        };
        list().map(Some).map_err(|error| self.blame(error))
    }
}

fn describe(rebuilder: &mut Rebuilder<'_>, id: Id) -> Result<Object> {
    let (pickle, budget) = (rebuilder.pickle, &rebuilder.opening.index);
    budget.spend(size_of::<Object>() as u64)?;
    if let Some(path) = class_name(pickle, id) {
        let module_len = match pickle[id] {
            Node::Global(_, module_len) => module_len.into(),
            _ => path.rfind('.').unwrap_or_default(),
        };
        let (module, name) = path.split_at(module_len);
        return Ok(Object::Global { module: module.into(), name: name.strip_prefix('.').unwrap_or(name).into() });
    }
    let tensor = rebuilder.tensor(id)?;
    Ok(match (&pickle[id], tensor) {
        (Node::BigInt(digits), _) => Object::BigInt(digits.to_string()),
        (Node::Bytes(window), _) => Object::Bytes(Tensor::bytes_of(Storage::stored((**window).clone(), None))?.into()),
        (Node::Tuple(_) | Node::Pair(_), _) => Object::Tuple(places(pickle.tuple(id).unwrap_or_default(), budget)?),
        (&Node::Persistent(key), Some(tensor)) => {
            let fields = pickle.tuple(key).unwrap_or_default();
            let class = fields.get(1).and_then(|&class| pickle.global(class));
            let device = fields.get(3).and_then(|&device| pickle.word(device));
            Object::Stored { tensor: tensor.into(), class: class.map(String::from), device: device.map(String::from) }
        }
        (Node::Object { .. }, tensor) => Object::Call(call(pickle, id, tensor, budget)?.into()),
        _ => Object::Plain(leaves::leaf(pickle, id, budget)?.unwrap_or_default()),
    })
}

fn call(pickle: &Pickle, id: Id, tensor: Option<Tensor>, budget: &Budget) -> Result<Call> {
    let object = pickle.object(id).expect("the node is an object");
    let function = class_name(pickle, object.class).unwrap_or_default();
    budget.spend((size_of::<Call>() + function.len() + 2 * size_of_val(&object.contents.entries[..])) as u64)?;
    Ok(Call {
        function: function.into(),
        callable: object.class.index(),
        is_new: matches!(pickle[id], Node::Object { is_new: true, .. }),
        base: object.contents.base.map(Id::index),
        args: places(object.args, budget)?,
        keywords: object.contents.keywords.map(Id::index),
        items: places(&object.contents.items, budget)?,
        entries: object.contents.entries.iter().map(|(key, value)| (key.index(), value.index())).collect(),
        state: object.contents.state.map(Id::index),
        tensor,
        is_plain_tensor: false,
    })
}

fn places(ids: &[Id], budget: &Budget) -> Result<Vec<usize>> {
    let mut places = budget.reserve(ids.len())?;
    places.extend(ids.iter().map(|id| id.index()));
    Ok(places)
}
