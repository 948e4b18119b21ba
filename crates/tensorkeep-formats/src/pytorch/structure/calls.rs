//! Nodes for new tensors, each of the same kind as the one that it replaces: a parameter, a subclass or an array.

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{Result, unsupported},
    tensor::Tensor,
};

use super::outline::Outline;
use crate::{
    Format, Value,
    containers::pickle::{Id, Node, Pickle, Ref, Tree},
    pytorch::{
        pickler::{Pickler, Placing},
        storage::StorageId,
    },
};

pub(super) struct Calls {
    /// The container being written.
    format: Format,
    old_keys: HashSet<String>,
    next_key: u64,
    /// The tensor whose values each new storage holds, by its key.
    pub(super) storages: HashMap<String, Tensor>,
    /// The keys of the new storages, by the hashes of their tensors' identities.
    candidates: HashMap<u64, Vec<String>>,
}

impl Calls {
    pub(super) fn new(format: Format, pickle: &Pickle) -> Self {
        let ids = persistent_ids(pickle).filter_map(|(_, key)| StorageId::parse(pickle, key).ok());
        let old_keys = ids.map(|id| id.key.into()).collect();
        Self { format, old_keys, next_key: 0, storages: HashMap::new(), candidates: HashMap::new() }
    }

    /// Whether other tensors may be made of this one.
    pub(super) fn is_storage(pickle: &Pickle, id: Id) -> bool {
        pickle.call(id).is_none_or(|(function, _)| function == "torch.storage._load_from_bytes")
    }

    pub(super) fn make(&mut self, outline: &mut Outline<'_>, tensor: &Tensor, like: Option<Id>) -> Result<Ref> {
        tensor.check_readable()?;
        let pickle = outline.pickle;
        let Some((function, call)) = like.and_then(|like| pickle.call(like)) else {
            if self.format == Format::Pickle {
                return array(&mut outline.tree, tensor, "");
            }
            return self.plain(&mut outline.tree, tensor, false);
        };
        let name = function.rsplit('.').next().unwrap_or(function);
        match (name, call.args) {
            _ if function.starts_with("numpy.") => array(&mut outline.tree, tensor, function),
            ("_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter", &[data, grad, ref rest @ ..]) => {
                let data = self.make(outline, tensor, Some(data))?;
                let grad = outline.new_value(&Value::Bool(pickle.int(grad) == Some(1) && has_gradient(tensor)))?;
                let args: Vec<_> = [data, grad].into_iter().chain(rest.iter().map(|&arg| arg.into())).collect();
                Ok(outline.tree.call(call.class.into(), &args))
            }
            ("_rebuild_from_type" | "_rebuild_from_type_v2", &[_, class, args, state]) => {
                let (mut function, mut inner_args) = (Pickler::default(), Pickler::default());
                function.tensor_function(tensor.dtype);
                let key = self.key(tensor)?;
                inner_args
                    .tensor_args(tensor, self.placing(&key, tensor, pickle, pickle.tuple(args).unwrap_or(&[])))?;
                let tree = &mut outline.tree;
                let args = [tree.literal(function.bytes), class.into(), tree.literal(inner_args.bytes), state.into()];
                Ok(tree.call(call.class.into(), &args))
            }
            _ => {
                let (mut pickler, key) = (Pickler::default(), self.key(tensor)?);
                pickler.tensor(tensor, self.placing(&key, tensor, pickle, call.args))?;
                Ok(outline.tree.literal(pickler.bytes))
            }
        }
    }

    /// A tensor on the CPU that is no parameter.
    pub(super) fn plain(&mut self, tree: &mut Tree, tensor: &Tensor, requires_grad: bool) -> Result<Ref> {
        let (mut pickler, key) = (Pickler::default(), self.key(tensor)?);
        pickler.tensor(tensor, Placing { key: &key, device: "cpu", requires_grad, is_legacy: self.is_legacy() })?;
        Ok(tree.literal(pickler.bytes))
    }

    fn is_legacy(&self) -> bool {
        self.format == Format::PyTorchLegacy
    }

    /// Keeps the device and the wish for a gradient that the arguments of an old tensor's call have.
    fn placing<'a>(&self, key: &'a str, tensor: &Tensor, pickle: &'a Pickle, old_args: &[Id]) -> Placing<'a> {
        let device = old_args.first().and_then(|&storage| match pickle[storage] {
            Node::Persistent(id) => pickle.word(*pickle.tuple(id)?.get(3)?),
            _ => None,
        });
        let required_grad = old_args.get(4).is_some_and(|&grad| matches!(pickle[grad], Node::Bool(true)));
        let requires_grad = required_grad && has_gradient(tensor);
        Placing { key, device: device.unwrap_or("cpu"), requires_grad, is_legacy: self.is_legacy() }
    }

    /// The key of a new storage for the tensor's values. Tied tensors get the same one.
    fn key(&mut self, tensor: &Tensor) -> Result<String> {
        if self.format == Format::Pickle {
            let refusal = unsupported!("a PyTorch tensor in a plain pickle can be renamed or dropped, but not changed");
            return Err(refusal.at_tensor(tensor.name()));
        }
        let identity = tensor.exact_identity();
        let hash = std::hash::BuildHasher::hash_one(self.candidates.hasher(), &identity);
        let candidates = self.candidates.entry(hash).or_default();
        if let Some(key) = candidates.iter().find(|&key| self.storages[key].exact_identity() == identity) {
            return Ok(key.clone());
        }
        while self.old_keys.contains(&self.next_key.to_string()) {
            self.next_key += 1;
        }
        let key = self.next_key.to_string();
        self.next_key += 1;
        if identity.is_some() {
            candidates.push(key.clone());
        }
        self.storages.insert(key.clone(), tensor.clone());
        Ok(key)
    }
}

fn has_gradient(tensor: &Tensor) -> bool {
    tensor.dtype.is_float() || tensor.dtype.is_complex()
}

/// NumPy 2 renamed its core. The old name works in every version, but a reader may allow only the one that it knows.
fn array(tree: &mut Tree, tensor: &Tensor, old_function: &str) -> Result<Ref> {
    let core = if old_function.starts_with("numpy._core.") { "numpy._core" } else { "numpy.core" };
    let mut pickler = Pickler::default();
    pickler.array(tensor, core, tree.protocol)?;
    Ok(tree.literal(pickler.bytes))
}

/// Each reference to something outside the pickle, and its key.
pub(super) fn persistent_ids(pickle: &Pickle) -> impl Iterator<Item = (Id, Id)> {
    pickle.nodes().filter_map(|(id, node)| match *node {
        Node::Persistent(key) => Some((id, key)),
        _ => None,
    })
}
