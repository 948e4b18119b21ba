//! The objects of one pickle. They refer to each other by index, so sharing costs nothing, cycles need no care, and
//! dropping them never recurses.

use tensorkeep_core::io::Window;

/// No class, type or key of a storage has a longer name.
pub(super) const LONGEST_WORD: usize = 1024;

/// An object's place in its [`Pickle`]. Equal ids are the same Python object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Id(pub(super) u32);

impl Id {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A range of one of a [`Pickle`]'s pools. Texts and tuples are most of a file, and too many to allocate one by one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    pub(super) fn range(self) -> core::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A rare text or string, behind a pointer of one word, which keeps every [`Node`] to two.
type Thin<T> = Box<Box<T>>;

pub(super) fn thin<T: ?Sized>(value: impl Into<Box<T>>) -> Thin<T> {
    Box::new(value.into())
}

pub(crate) enum Node {
    None,
    Bool(bool),
    Int(i64),
    /// An integer beyond 64 bits, in decimal.
    BigInt(Thin<str>),
    Float(f64),
    Text(Span),
    /// A Python 2 string that is valid UTF-8, and so may be text or bytes.
    OldText(Thin<str>),
    /// Any other Python 2 string.
    OldString(Thin<[u8]>),
    /// Left where they lie, since they can be a whole array.
    Bytes(Box<Window>),
    Tuple(Span),
    /// A tuple of two, as most shapes and strides are, needs no room in the pool.
    Pair([Id; 2]),
    /// A class or function, as `module.name`, and the length of its module. Both parts may have dots.
    Global(Thin<str>, u16),
    /// A reference to something outside the pickle.
    Persistent(Id),
    /// The result of calling `class` with the tuple `args`. Lists, dicts and sets are objects too.
    Object {
        class: Id,
        args: Id,
        /// A place in the pickle's list of them. The first stays empty, for all that have none.
        contents: u32,
        /// Whether the class is not called, and only its `__new__` is.
        is_new: bool,
    },
}

impl Node {
    /// A global whose own name has no dot.
    pub(super) fn global(name: &str) -> Self {
        Self::Global(thin(name), name.rfind('.').unwrap_or_default() as u16)
    }

    pub(super) fn old_string(bytes: Vec<u8>) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) => Self::OldText(thin(text)),
            Err(error) => Self::OldString(thin(error.into_bytes())),
        }
    }
}

/// What was added to an object after it was made.
#[derive(Default)]
pub(crate) struct Filling {
    pub(crate) items: Vec<Id>,
    pub(crate) entries: Vec<(Id, Id)>,
    /// What `__setstate__` would be given.
    pub(crate) state: Option<Id>,
    /// The keyword arguments of the call, as a dict.
    pub(crate) keywords: Option<Id>,
    /// The built-in class whose `__new__` makes it, in protocols 0 and 1.
    pub(crate) base: Option<Id>,
}

/// A view of a [`Node::Object`].
#[derive(Clone, Copy)]
pub(crate) struct Object<'a> {
    pub(crate) class: Id,
    pub(crate) args: &'a [Id],
    pub(crate) contents: &'a Filling,
}

pub(crate) struct Pickle {
    pub(super) nodes: Vec<Node>,
    pub(super) texts: String,
    pub(super) tuples: Vec<Id>,
    pub(super) contents: Vec<Filling>,
    pub(crate) root: Id,
}

impl core::ops::Index<Id> for Pickle {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.index()]
    }
}

impl Pickle {
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (Id, &Node)> {
        (0..).map(Id).zip(&self.nodes)
    }

    pub(crate) fn is_none(&self, id: Id) -> bool {
        matches!(self[id], Node::None)
    }

    pub(crate) fn int(&self, id: Id) -> Option<i64> {
        match self[id] {
            Node::Int(value) => Some(value),
            Node::Bool(value) => Some(value.into()),
            _ => None,
        }
    }

    /// An integer that is not negative.
    pub(crate) fn size<T: TryFrom<u64>>(&self, id: Id) -> Option<T> {
        u64::try_from(self.int(id)?).ok()?.try_into().ok()
    }

    pub(crate) fn text(&self, id: Id) -> Option<&str> {
        match &self[id] {
            Node::Text(span) => Some(&self.texts[span.range()]),
            Node::OldText(text) => Some(text),
            _ => None,
        }
    }

    /// A text that is short enough to hash or parse each time that the file refers to it.
    pub(crate) fn word(&self, id: Id) -> Option<&str> {
        self.text(id).filter(|text| text.len() <= LONGEST_WORD)
    }

    pub(crate) fn global(&self, id: Id) -> Option<&str> {
        match &self[id] {
            Node::Global(name, _) => Some(name),
            _ => None,
        }
    }

    pub(crate) fn tuple(&self, id: Id) -> Option<&[Id]> {
        match &self[id] {
            Node::Tuple(span) => Some(&self.tuples[span.range()]),
            Node::Pair(both) => Some(both),
            _ => None,
        }
    }

    pub(crate) fn object(&self, id: Id) -> Option<Object<'_>> {
        let Node::Object { class, args, contents, .. } = &self[id] else { return None };
        let contents = &self.contents[*contents as usize];
        Some(Object { class: *class, args: self.tuple(*args).unwrap_or_default(), contents })
    }

    /// An object, with the name of the global that made it.
    pub(crate) fn call(&self, id: Id) -> Option<(&str, Object<'_>)> {
        let object = self.object(id)?;
        Some((self.global(object.class)?, object))
    }
}
