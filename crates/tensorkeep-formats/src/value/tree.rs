//! The tree of values.

use alloc::{
    boxed::Box,
    string::{String, ToString},
    vec::Vec,
};

use tensorkeep_core::{
    base::{ErrorKind, Result, nearest},
    tensor::Tensor,
};

/// An epoch, a learning rate, a configuration: whatever a checkpoint holds beside its named tensors.
///
/// Named tensors are left out of the tree. In a list, [`Null`](Self::Null) keeps their place.
///
/// ```no_run
/// #[derive(serde::Deserialize)]
/// struct Config { hidden: usize, dropout: f32 }
///
/// let checkpoint = tensorkeep::Checkpoint::open("model.pt")?;
/// let config: Config = checkpoint.value("config")?.deserialize()?;
/// let epoch: u32 = checkpoint.value("epoch")?.deserialize()?;
/// # Ok::<(), tensorkeep::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Python's `None`.
    #[default]
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer. One that doesn't fit is [`Text`](Self::Text), in decimal.
    Int(i128),
    /// A float.
    Float(f64),
    /// A string, or the name of a path, class, device or type.
    Text(String),
    /// A byte string.
    Bytes(Vec<u8>),
    /// A list, tuple or set.
    List(Vec<Value>),
    /// A dictionary, in the file's order. Keys that aren't strings are written as Python prints them.
    Map(Vec<(String, Value)>),
    /// An instance of a Python class, as inert data. It deserializes as its content does.
    Object {
        /// The class, with its module.
        class: String,
        /// Its attributes, items or constructor arguments.
        content: Box<Value>,
    },
    /// A tensor that has no name, such as an attribute of a pickled module that `state_dict()` leaves out.
    Tensor(Box<Tensor>),
}

impl Value {
    /// The branch at a path of keys and list indexes joined by dots. Keys may hold dots themselves.
    pub fn get(&self, path: &str) -> Option<&Self> {
        fn descend<'a>(child: &'a Value, rest: &str) -> Option<&'a Value> {
            if rest.is_empty() { Some(child) } else { child.get(rest.strip_prefix('.')?) }
        }
        match self {
            Self::Map(entries) => entries.iter().find_map(|(key, child)| descend(child, path.strip_prefix(key)?)),
            Self::List(items) => {
                let (index, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
                descend(items.get(index.parse::<usize>().ok()?)?, rest)
            }
            Self::Object { content, .. } => content.get(path),
            _ => None,
        }
    }

    /// Whether this is `Null`, or a map or list with nothing in it.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Null => true,
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.is_empty(),
            _ => false,
        }
    }

    /// Like [`get`](Self::get), with an error that suggests other paths.
    #[doc(hidden)]
    pub fn require(&self, path: &str) -> Result<&Self> {
        self.get(path).ok_or_else(|| {
            /// Each path repeats the keys above it, so one long key could make them fill memory.
            const LONGEST_SUGGESTION: usize = 256;
            let mut paths = Vec::new();
            self.walk("", &mut |path, _| {
                if path.len() <= LONGEST_SUGGESTION {
                    paths.push(String::from(path));
                }
            });
            ErrorKind::UnknownName { name: path.into(), nearest: nearest(path, paths.iter().map(String::as_str)) }
                .into()
        })
    }

    /// Adds an entry to a map, or to the attributes of an object. Anything else first becomes the entry `value`.
    #[doc(hidden)]
    pub fn push_entry(&mut self, key: &str, value: Self) {
        match self {
            Self::Map(entries) => entries.push((key.into(), value)),
            Self::Object { content, .. } => content.push_entry(key, value),
            Self::Null => *self = Self::Map([(key.into(), value)].into()),
            other => *other = Self::Map([("value".into(), core::mem::take(other)), (key.into(), value)].into()),
        }
    }

    /// Visits every branch below this one, with its path.
    #[doc(hidden)]
    pub fn walk<'a>(&'a self, prefix: &str, visit: &mut impl FnMut(&str, &'a Self)) {
        self.walk_below(&mut prefix.into(), visit);
    }

    /// `path` ends with a dot, if it has anything, and is left as it was.
    fn walk_below<'a>(&'a self, path: &mut String, visit: &mut impl FnMut(&str, &'a Self)) {
        let mut child = |key: &str, child: &'a Self| {
            let parent_len = path.len();
            path.push_str(key);
            visit(path, child);
            path.push('.');
            child.walk_below(path, visit);
            path.truncate(parent_len);
        };
        match self {
            Self::List(items) => items.iter().enumerate().for_each(|(index, item)| child(&index.to_string(), item)),
            Self::Map(entries) => entries.iter().for_each(|(key, value)| child(key, value)),
            Self::Object { content, .. } => content.walk_below(path, visit),
            _ => {}
        }
    }
}
