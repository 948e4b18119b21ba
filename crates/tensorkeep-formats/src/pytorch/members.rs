//! The members of a Python object, and the names that they go by.

use hashbrown::HashSet;

use super::{arrays, quantized_modules, storage::class_name};
use crate::containers::pickle::{Collection, Id, Object, Pickle};

/// An object taken apart.
#[derive(Default)]
pub(super) struct Members<'a> {
    /// None for a standard container.
    pub(super) class: Option<&'a str>,
    pub(super) list: Vec<Member>,
    /// The attributes that are Python numbers, and that `state_dict()` gives as tensors.
    pub(super) numbers: Vec<(&'a str, Id)>,
    /// Whether it is a mapping, even when it has no members to tell by.
    pub(super) keyed: bool,
    pub(super) is_module: bool,
    /// How much was looked through to leave members out, in bytes. A file can have many objects share one long state.
    pub(super) searched: usize,
}

pub(super) struct Member {
    pub(super) key: Key,
    pub(super) value: Id,
    /// Whether tensors in it get names. The others stay in the tree of values.
    pub(super) named: bool,
}

pub(super) enum Key {
    Index(usize),
    Object(Id),
    /// Behind one word, since a state dict has a key for each tensor.
    Text(&'static &'static str),
}

impl<'a> Members<'a> {
    pub(super) fn of(pickle: &'a Pickle, id: Id) -> Self {
        let id = arrays::object_elements(pickle, id).unwrap_or(id);
        let object = pickle.object(id);
        let class = object.map(|object| class_name(pickle, object.class).unwrap_or("object"));
        let mut members = Self { class: class.filter(|_| !pickle.is_standard_container(id)), ..Self::default() };
        match (pickle.collection(id), object) {
            (Some(collection), _) => members.add_container(pickle, collection, object),
            (None, Some(object)) => members.add_instance(pickle, object),
            (None, None) => {}
        }
        quantized_modules::unpack(&mut members, pickle);
        members
    }

    /// A key that is about to be hashed or searched.
    fn name(&mut self, pickle: &'a Pickle, key: Id) -> Option<&'a str> {
        let name = pickle.word(key);
        self.searched += size_of::<Member>() + name.map_or(0, str::len);
        name
    }

    fn add_items(&mut self, items: &[Id]) {
        let first = self.list.iter().filter(|member| matches!(member.key, Key::Index(_))).count();
        self.list.extend((first..).zip(items).map(|(index, &value)| Member {
            key: Key::Index(index),
            value,
            named: true,
        }));
    }

    fn add_entries(&mut self, entries: impl IntoIterator<Item = (Id, Id)>, named: bool) {
        self.keyed = true;
        self.list.extend(entries.into_iter().map(|(key, value)| Member { key: Key::Object(key), value, named }));
    }

    fn add_container(&mut self, pickle: &'a Pickle, collection: Collection<'_>, object: Option<Object<'_>>) {
        let mut attributes = object.and_then(|object| attributes(pickle, object.contents.state?)).unwrap_or_default();
        self.searched += size_of_val(&attributes[..]);
        match collection {
            Collection::Items(items) => self.add_items(items),
            Collection::Entries(entries) => {
                // Dicts with attribute access hold everything twice, and a state dict notes its layers' versions.
                if !attributes.is_empty() {
                    let known: HashSet<_> = entries.iter().map(|&(key, _)| self.name(pickle, key)).collect();
                    attributes.retain(|&(key, _)| {
                        let name = self.name(pickle, key);
                        !known.contains(&name) && name != Some("_metadata")
                    });
                }
                self.add_entries(entries.iter().copied(), true);
            }
        }
        if !attributes.is_empty() {
            self.add_entries(attributes, false);
        }
    }

    fn add_instance(&mut self, pickle: &'a Pickle, object: Object<'a>) {
        let (args, state) = match (self.class, object.args) {
            // A tensor subclass without data of its own, whose attributes hold the real tensors.
            (Some("torch._tensor._rebuild_from_type_v2"), &[_, class, _, state]) => {
                self.class = class_name(pickle, class);
                (&[][..], Some(state))
            }
            // `torch.compile` and `torch.fx` pickle their modules as calls. The other arguments are compiler state.
            (Some("torch._dynamo.eval_frame.OptimizedModule"), &[original, ..]) => {
                (self.keyed, self.is_module) = (true, true);
                return self.list.push(Member { key: Key::Text(&"_orig_mod"), value: original, named: true });
            }
            (Some("torch.fx.graph_module.reduce_graph_module"), &[state, ..]) => {
                self.class = Some("torch.fx.graph_module.GraphModule");
                (&[][..], Some(state))
            }
            _ => (object.args, object.contents.state),
        };
        self.add_items(args);
        if let Some(keywords) = object.contents.keywords.and_then(|keywords| pickle.entries(keywords)) {
            self.add_entries(keywords.iter().copied(), true);
        }
        let Some(state) = state else { return };
        match (attributes(pickle, state), pickle.items(state)) {
            (Some(attributes), _) if is_module(pickle, state) => self.add_module(pickle, state, attributes),
            (Some(attributes), _) => self.add_entries(attributes, true),
            (None, Some(items)) => self.add_items(items),
            (None, None) => {
                self.keyed = true;
                self.list.push(Member { key: Key::Text(&"state"), value: state, named: true });
            }
        }
    }

    /// Names what `state_dict()` names, in its order.
    fn add_module(&mut self, pickle: &'a Pickle, state: Id, mut attributes: Vec<(Id, Id)>) {
        self.is_module = true;
        let registry = |name| pickle.entry(state, name).and_then(|dict| pickle.entries(dict)).unwrap_or_default();
        let transient = pickle.entry(state, TRANSIENT_BUFFERS).and_then(|set| pickle.items(set)).unwrap_or_default();
        let transient: HashSet<_> = transient.iter().map(|&name| self.name(pickle, name)).collect();
        for (key, value) in REGISTRIES.into_iter().flat_map(|name| registry(name).into_owned()) {
            let is_persistent = !transient.contains(&self.name(pickle, key));
            self.add_entries([(key, value)], is_persistent);
        }
        attributes.retain(|&(key, _)| !self.name(pickle, key).is_some_and(is_bookkeeping));
        self.add_entries(attributes, false);
    }
}

const REGISTRIES: [&str; 3] = ["_parameters", "_buffers", "_modules"];
const TRANSIENT_BUFFERS: &str = "_non_persistent_buffers_set";

/// Users' classes are unknown, so a module is told by what `nn.Module.__init__` gives it.
fn is_module(pickle: &Pickle, state: Id) -> bool {
    REGISTRIES.iter().all(|name| pickle.entry(state, name).is_some_and(|dict| pickle.entries(dict).is_some()))
}

fn is_bookkeeping(attribute: &str) -> bool {
    REGISTRIES.contains(&attribute)
        || [TRANSIENT_BUFFERS, "_backend", "_is_full_backward_hook"].contains(&attribute)
        || (attribute.starts_with('_') && attribute.contains("_hooks"))
}

/// The attributes in an object's state: a dict, or a pair of it and the slots.
fn attributes(pickle: &Pickle, state: Id) -> Option<Vec<(Id, Id)>> {
    match pickle.tuple(state) {
        Some(&[dict, slots]) => {
            let dict = pickle.entries(dict).or_else(|| pickle.is_none(dict).then(Default::default))?;
            Some([dict, pickle.entries(slots)?].concat())
        }
        _ => pickle.entries(state).map(Into::into),
    }
}
