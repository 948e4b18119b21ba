//! The many ways in which Python's versions and protocols spell the standard containers.

use std::borrow::Cow;

use tensorkeep_core::{
    base::{Axes, Budget, Result, shape::MAX_RANK},
    io::Window,
};

use super::{
    arena::{Id, Node, Object, Pickle},
    machine::PRESET_NODES,
};

/// The members of a container.
pub(crate) enum Collection<'a> {
    Items(&'a [Id]),
    Entries(Cow<'a, [(Id, Id)]>),
}

impl Pickle {
    /// The members of a standard container, or of an instance of any class that pickles as one.
    pub(crate) fn collection(&self, id: Id) -> Option<Collection<'_>> {
        if let Some(items) = self.tuple(id) {
            return Some(Collection::Items(items));
        }
        let Object { class, args, contents } = self.object(id)?;
        if !contents.entries.is_empty() {
            return Some(Collection::Entries(Cow::Borrowed(&contents.entries)));
        }
        if !contents.items.is_empty() {
            return Some(Collection::Items(&contents.items));
        }
        // Otherwise it is empty, or its members were an argument.
        let given = args.first().and_then(|&arg| self.object(arg)).map(|arg| arg.contents);
        let items = args.first().and_then(|&arg| self.tuple(arg)).or(given.map(|given| &given.items[..]));
        match standard_container(self.global(class)?)? {
            Kind::Sequence => Some(Collection::Items(items.unwrap_or_default())),
            Kind::Mapping => Some(Collection::Entries(match given.filter(|given| !given.entries.is_empty()) {
                Some(given) => Cow::Borrowed(&given.entries),
                None => items.unwrap_or_default().iter().map(|&pair| self.pair(pair)).collect::<Option<_>>()?,
            })),
        }
    }

    /// Whether the object's class says no more about it than its members do.
    pub(crate) fn is_standard_container(&self, id: Id) -> bool {
        self.tuple(id).is_some() || self.call(id).is_some_and(|(class, _)| standard_container(class).is_some())
    }

    fn pair(&self, id: Id) -> Option<(Id, Id)> {
        let items = self.tuple(id).or_else(|| Some(&self.object(id)?.contents.items[..]))?;
        <[Id; 2]>::try_from(items).ok().map(Into::into)
    }

    pub(crate) fn items(&self, id: Id) -> Option<&[Id]> {
        match self.collection(id)? {
            Collection::Items(items) => Some(items),
            Collection::Entries(_) => None,
        }
    }

    pub(crate) fn entries(&self, id: Id) -> Option<Cow<'_, [(Id, Id)]>> {
        match self.collection(id)? {
            Collection::Entries(entries) => Some(entries),
            Collection::Items(_) => None,
        }
    }

    /// The value under a text key of a dict.
    pub(crate) fn entry(&self, dict: Id, key: &str) -> Option<Id> {
        self.entries(dict)?.iter().find(|entry| self.text(entry.0) == Some(key)).map(|entry| entry.1)
    }

    /// A shape or its strides.
    pub(crate) fn sizes<T: TryFrom<u64>>(&self, id: Id) -> Option<Axes<T>> {
        // One axis too many gets through, so that the error can name the real fault.
        self.items(id)?.iter().take(MAX_RANK + 1).map(|&item| self.size(item)).collect()
    }

    /// The content of a `bytes` or `bytearray`. A copy that this has to make is spent from `budget`.
    pub(crate) fn bytes(&self, id: Id, budget: &Budget) -> Result<Option<Window>> {
        let copy = |bytes: &[u8]| budget.spend(bytes.len() as u64).map(|()| Some(Window::memory(bytes.to_vec())));
        let id = match self.call(id) {
            Some(("builtins.bytearray" | "builtins.bytes", Object { args: &[inner], .. })) => inner,
            _ => id,
        };
        match (&self[id], self.call(id)) {
            (Node::Bytes(window), _) => Ok(Some((**window).clone())),
            (Node::OldString(bytes), _) => copy(bytes),
            (Node::OldText(text), _) => copy(text.as_bytes()),
            (_, Some(("builtins.bytearray" | "builtins.bytes", Object { args: [], .. }))) => copy(&[]),
            // Before protocol 3, bytes travel as the text that they would be in Latin-1.
            (_, Some(("_codecs.encode" | "builtins.bytearray", Object { args: &[text, encoding], .. }))) => {
                let (Some(text), Some("latin1" | "latin-1")) = (self.text(text), self.text(encoding)) else {
                    return Ok(None);
                };
                let mut bytes = budget.reserve(text.chars().count())?;
                for character in text.chars() {
                    let Ok(byte) = u8::try_from(character) else { return Ok(None) };
                    bytes.push(byte);
                }
                Ok(Some(Window::memory(bytes)))
            }
            _ => Ok(None),
        }
    }

    /// The classes and functions that the pickle names.
    pub(crate) fn globals(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().skip(PRESET_NODES).filter_map(|node| match node {
            Node::Global(name, _) => Some(&***name),
            _ => None,
        })
    }
}

enum Kind {
    Sequence,
    Mapping,
}

fn standard_container(class: &str) -> Option<Kind> {
    match class {
        "builtins.list" | "builtins.tuple" | "builtins.set" | "builtins.frozenset" | "collections.deque" => {
            Some(Kind::Sequence)
        }
        // A tuple by another name, and too common to show as an object.
        "torch.Size" => Some(Kind::Sequence),
        "builtins.dict" | "collections.OrderedDict" | "collections.defaultdict" | "collections.Counter" => {
            Some(Kind::Mapping)
        }
        // Some releases of Python 3 filed it under these when writing for Python 2.
        "UserString.OrderedDict" | "UserList.OrderedDict" | "UserDict.OrderedDict" => Some(Kind::Mapping),
        _ => None,
    }
}
