//! The pickle machine: a stack, a memo, and opcodes that build objects where Python would call code.

use std::{
    io::{BufRead, Read},
    mem,
};

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Budget, Error, ErrorKind, Result, allocation, malformed, unsupported},
    io::{Cursor, Window},
};

use super::{
    arena::{Filling, Id, LONGEST_WORD, Node, Pickle, Span, thin},
    literal,
};

const NONE: Id = Id(0);
const FALSE: Id = Id(1);
const TRUE: Id = Id(2);
const EMPTY_TUPLE: Id = Id(3);
const LIST: Id = Id(4);
const DICT: Id = Id(5);
const SET: Id = Id(6);
const FROZEN_SET: Id = Id(7);
/// The nodes above, which every pickle starts with.
pub(super) const PRESET_NODES: usize = 8;
/// The memory that even an empty pickle takes.
const PRESET_COST: u64 = 512;

/// Reads one pickle and leaves the cursor after it. The memory that it takes is spent from `budget`.
pub(crate) fn load(input: &mut Cursor, budget: &Budget) -> Result<Pickle> {
    load_watched(input, budget, |_, _, _| Ok(()))
}

/// Like [`load`], and tells `watch` each opcode, where its argument ends, and the stack that it left.
pub(super) fn load_watched(
    input: &mut Cursor,
    budget: &Budget,
    mut watch: impl FnMut(u8, u64, &[Id]) -> Result<()>,
) -> Result<Pickle> {
    budget.spend(PRESET_COST)?;
    let classes = ["builtins.list", "builtins.dict", "builtins.set", "builtins.frozenset"].map(Node::global);
    let nodes =
        [Node::None, Node::Bool(false), Node::Bool(true), Node::Tuple(Span::default())].into_iter().chain(classes);
    let mut machine = Machine {
        pickle: Pickle {
            nodes: nodes.collect(),
            texts: String::new(),
            tuples: Vec::new(),
            contents: vec![Filling::default()],
            root: NONE,
        },
        input,
        budget,
        owed: 0,
        stack: Vec::new(),
        marks: Vec::new(),
        memo: Memo::default(),
        small_ints: [None; 256],
        is_nested: false,
    };
    loop {
        let [opcode] = machine.input.array()?;
        if opcode == b'.' {
            budget.spend(machine.owed)?;
            return Ok(Pickle { root: machine.pop()?, ..machine.pickle });
        }
        machine.step(opcode)?;
        watch(opcode, machine.input.position(), &machine.stack)?;
    }
}

pub(super) struct Machine<'a> {
    pub(super) pickle: Pickle,
    pub(super) input: &'a mut Cursor,
    budget: &'a Budget,
    /// What has yet to be spent from the budget.
    owed: u64,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: Memo,
    small_ints: [Option<Id>; 256],
    /// Whether it is reading a pickle that lies inside another.
    pub(super) is_nested: bool,
}

/// Picklers count their memo keys up from 0 or 1, but a file may use any.
#[derive(Default)]
struct Memo {
    dense: Vec<Option<Id>>,
    sparse: HashMap<u64, Id>,
    len: u64,
}

impl Memo {
    #[inline(always)]
    fn put(&mut self, key: u64, id: Id) {
        if key == self.dense.len() as u64 {
            self.dense.push(Some(id));
            self.len += 1;
        } else if key < 2 * (self.len + 1) {
            self.dense.resize(self.dense.len().max(key as usize + 1), None);
            self.len += u64::from(self.dense[key as usize].replace(id).is_none());
        } else {
            self.len += u64::from(self.sparse.insert(key, id).is_none());
        }
    }

    fn get(&self, key: u64) -> Option<Id> {
        let dense = usize::try_from(key).ok().and_then(|key| *self.dense.get(key)?);
        dense.or_else(|| self.sparse.get(&key).copied())
    }
}

impl Machine<'_> {
    /// The opcodes that `torch.save` repeats for every tensor are few enough to be part of the caller's loop.
    ///
    /// Here and below, the arms go by the opcodes' names in Python's `pickletools`.
    #[inline(always)]
    fn step(&mut self, opcode: u8) -> Result<()> {
        // No opcode grows the stack, the marks or the memo by more than this.
        self.owe(16)?;
        let id = match opcode {
            b'r' => return self.number::<4>().and_then(|key| self.remember(key)), // LONG_BINPUT
            b'h' => self.number::<1>().and_then(|key| self.recall(key))?,         // BINGET
            b'K' => self.small_int()?,                                            // BININT1
            0x89 => FALSE,                                                        // NEWFALSE
            b')' => EMPTY_TUPLE,                                                  // EMPTY_TUPLE
            b't' => self.take_mark().and_then(|start| self.tuple(start))?,        // TUPLE
            0x85..=0x87 => self.last(opcode - 0x84).and_then(|start| self.tuple(start))?, // TUPLE1, 2 and 3
            b'R' => self.reduce()?,                                               // REDUCE
            b'X' => self.counted_text::<4>().and_then(|text| self.add(text))?,    // BINUNICODE
            b'Q' => self.pop().and_then(|key| self.add(Node::Persistent(key)))?,  // BINPERSID
            // MARK
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            _ => return self.rarer_step(opcode),
        };
        self.stack.push(id);
        Ok(())
    }

    fn rarer_step(&mut self, opcode: u8) -> Result<()> {
        let id = match opcode {
            b'N' => NONE,                                                  // NONE
            0x88 => TRUE,                                                  // NEWTRUE
            b']' => self.object(LIST, EMPTY_TUPLE)?,                       // EMPTY_LIST
            b'}' => self.object(DICT, EMPTY_TUPLE)?,                       // EMPTY_DICT
            0x8f => self.object(SET, EMPTY_TUPLE)?,                        // EMPTY_SET
            b'2' => self.top()?,                                           // DUP
            b'j' => self.number::<4>().and_then(|key| self.recall(key))?,  // LONG_BINGET
            b'g' => self.line_number().and_then(|key| self.recall(key))?,  // GET
            b'l' => self.filled(LIST, Self::append)?,                      // LIST
            b'd' => self.filled(DICT, Self::set_items)?,                   // DICT
            0x91 => self.filled(FROZEN_SET, Self::append)?,                // FROZENSET
            0x81 => self.reduce().map(|object| self.mark_as_new(object))?, // NEWOBJ
            // NEWOBJ_EX
            0x92 => {
                let keywords = self.pop()?;
                let object = self.reduce()?;
                self.contents(object)?.keywords = Some(keywords);
                self.mark_as_new(object)
            }
            // INST
            b'i' => {
                let class = self.global_lines().and_then(|class| self.add(class))?;
                let args = self.take_mark().and_then(|start| self.tuple(start))?;
                self.instance(class, args)?
            }
            // OBJ
            b'o' => {
                let args = self.take_mark().and_then(|start| self.tuple(self.stack.len().min(start + 1)))?;
                self.pop().and_then(|class| self.instance(class, args))?
            }
            _ => match self.literal(opcode)? {
                Some(node) => self.add(node)?,
                None => return self.effect(opcode),
            },
        };
        self.stack.push(id);
        Ok(())
    }

    /// The opcodes that make one new node without members.
    fn literal(&mut self, opcode: u8) -> Result<Option<Node>> {
        Ok(Some(match opcode {
            b'M' => Node::Int(self.number::<2>()? as i64), // BININT2
            b'J' => Node::Int(i32::from_le_bytes(self.input.array()?).into()), // BININT
            0x8a => self.long::<1>()?,                     // LONG1
            0x8b => self.long::<4>()?,                     // LONG4
            // INT, LONG
            b'I' | b'L' => match &self.line()?[..] {
                b"00" => Node::Bool(false),
                b"01" => Node::Bool(true),
                digits => literal::decimal(digits)?,
            },
            b'F' => literal::float(&self.line()?)?,                       // FLOAT
            b'G' => Node::Float(f64::from_be_bytes(self.input.array()?)), // BINFLOAT
            b'V' => self.line().and_then(|line| self.text(literal::raw_unicode(&line)?.as_bytes()))?, // UNICODE
            0x8c => self.counted_text::<1>()?,                            // SHORT_BINUNICODE
            0x8d => self.counted_text::<8>()?,                            // BINUNICODE8
            b'S' => literal::quoted(&self.line()?)?,                      // STRING
            b'U' => Node::old_string(self.counted::<1>()?),               // SHORT_BINSTRING
            b'T' => Node::old_string(self.counted::<4>()?),               // BINSTRING
            b'C' => self.bytes::<1>()?,                                   // SHORT_BINBYTES
            b'B' => self.bytes::<4>()?,                                   // BINBYTES
            0x8e | 0x96 => self.bytes::<8>()?,                            // BINBYTES8, BYTEARRAY8
            b'c' => self.global_lines()?,                                 // GLOBAL
            // STACK_GLOBAL
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                let names = self.pickle.text(module).zip(self.pickle.text(name));
                let node = names.map(|(module, name)| global(module, name));
                node.ok_or_else(|| self.fault("has a class name that is not a string"))??
            }
            0x82 => extension(self.number::<1>()?)?, // EXT1
            0x83 => extension(self.number::<2>()?)?, // EXT2
            0x84 => extension(self.number::<4>()?)?, // EXT4
            b'P' => Node::Persistent(self.line().and_then(|line| self.text(&line)).and_then(|text| self.add(text))?), // PERSID
            _ => return Ok(None),
        }))
    }

    /// The opcodes that push nothing.
    fn effect(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            // PROTO
            0x80 => match self.number::<1>()? {
                0..=5 => {}
                newer => return Err(unsupported!("it uses pickle protocol {newer}, and the newest known is 5")),
            },
            0x95 => drop(self.number::<8>()?), // FRAME
            0x98 => {}                         // READONLY_BUFFER
            b'0' if self.marks.last() == Some(&self.stack.len()) => drop(self.marks.pop()), // POP
            b'0' => drop(self.pop()?),
            b'1' => self.take_mark().map(|start| self.stack.truncate(start))?, // POP_MARK
            b'q' => self.number::<1>().and_then(|key| self.remember(key))?,    // BINPUT
            b'p' => self.line_number().and_then(|key| self.remember(key))?,    // PUT
            0x94 => self.remember(self.memo.len)?,                             // MEMOIZE
            b'a' => self.last(1).and_then(|start| self.extend(start, Self::append))?, // APPEND
            b's' => self.last(2).and_then(|start| self.extend(start, Self::set_items))?, // SETITEM
            b'e' | 0x90 => self.take_mark().and_then(|start| self.extend(start, Self::append))?, // APPENDS, ADDITEMS
            b'u' => self.take_mark().and_then(|start| self.extend(start, Self::set_items))?, // SETITEMS
            // BUILD
            b'b' => {
                let (state, object) = (self.pop()?, self.pop()?);
                self.contents(object)?.state = Some(state);
                let built = self.joblib_array(object, state)?.unwrap_or(object);
                self.stack.push(built);
            }
            // NEXT_BUFFER
            0x97 => return Err(unsupported!("its pickle's data was sent out of band, and is not in the file")),
            unknown => return Err(self.fault(&format!("has the unknown opcode {unknown:#04x}"))),
        }
        Ok(())
    }

    /// Spending is an atomic operation, and too slow for each opcode, so small amounts add up first.
    #[inline]
    fn owe(&mut self, amount: u64) -> Result<()> {
        const MOST_OWED: u64 = 4096;
        self.owed += amount;
        if self.owed < MOST_OWED { Ok(()) } else { self.budget.spend(mem::take(&mut self.owed)) }
    }

    #[cold]
    fn fault(&self, what: &str) -> Error {
        malformed!("its pickle {what}, near byte {}", self.input.position())
    }

    #[inline(always)]
    pub(super) fn add(&mut self, node: Node) -> Result<Id> {
        let boxed_twice = |len: usize| allocation(size_of::<Box<str>>() as u64) + allocation(len as u64);
        let heap = match &node {
            Node::Global(text, _) | Node::BigInt(text) | Node::OldText(text) => boxed_twice(text.len()),
            Node::OldString(bytes) => boxed_twice(bytes.len()),
            Node::Bytes(_) => allocation(size_of::<Window>() as u64),
            _ => 0,
        };
        self.owe(2 * size_of::<Node>() as u64 + heap)?;
        let id = u32::try_from(self.pickle.nodes.len()).map_err(|_| self.fault("has too many objects"))?;
        self.pickle.nodes.push(node);
        Ok(Id(id))
    }

    /// A little-endian unsigned number of `N` bytes.
    #[inline(always)]
    fn number<const N: usize>(&mut self) -> Result<u64> {
        Ok(self.input.array::<N>()?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    #[inline(always)]
    fn small_int(&mut self) -> Result<Id> {
        let [value] = self.input.array()?;
        let id = self.small_ints[usize::from(value)].map_or_else(|| self.add(Node::Int(value.into())), Ok)?;
        self.small_ints[usize::from(value)] = Some(id);
        Ok(id)
    }

    fn long<const N: usize>(&mut self) -> Result<Node> {
        let bytes = self.counted::<N>()?;
        // The time to put it in decimal grows with the square of its length.
        self.budget.spend(bytes.len().min(literal::LONGEST_INTEGER).pow(2) as u64)?;
        literal::long(bytes)
    }

    fn counted<const N: usize>(&mut self) -> Result<Vec<u8>> {
        self.number::<N>().and_then(|len| self.take(len))
    }

    fn take(&mut self, len: u64) -> Result<Vec<u8>> {
        // Only a check, before the allocation: what is kept is spent later.
        self.budget.check(len.min(self.input.remaining()))?;
        self.input.bytes(len)
    }

    fn bytes<const N: usize>(&mut self) -> Result<Node> {
        let len = self.number::<N>()?;
        Ok(Node::Bytes(self.input.skip(len)?.into()))
    }

    fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        // A line is copied, and perhaps widened, on its way to a node.
        const COPIES: u64 = 4;
        self.input.by_ref().take(self.budget.remaining() / COPIES + 1).read_until(b'\n', &mut line)?;
        self.budget.check(line.len() as u64 * COPIES)?;
        line.pop_if(|last| *last == b'\n').ok_or(ErrorKind::Truncated { missing: None })?;
        Ok(line)
    }

    fn line_number(&mut self) -> Result<u64> {
        String::from_utf8_lossy(&self.line()?).trim().parse().map_err(|_| self.fault("has a bad memo key"))
    }

    fn global_lines(&mut self) -> Result<Node> {
        let (module, name) = (self.line()?, self.line()?);
        global(&String::from_utf8_lossy(&module), &String::from_utf8_lossy(&name))
    }

    #[inline(always)]
    fn top(&self) -> Result<Id> {
        self.last(1).map(|index| self.stack[index])
    }

    #[inline(always)]
    fn pop(&mut self) -> Result<Id> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    /// Where the last `count` values on the stack start. They must lie above the newest mark.
    #[inline(always)]
    fn last(&self, count: u8) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self.stack.len().checked_sub(count.into()).filter(|&start| start >= floor);
        start.ok_or_else(|| self.fault("takes a value from an empty stack"))
    }

    #[inline(always)]
    fn take_mark(&mut self) -> Result<usize> {
        self.marks.pop().ok_or_else(|| self.fault("closes a mark that it never opened"))
    }

    #[inline(always)]
    fn remember(&mut self, key: u64) -> Result<()> {
        self.top().map(|id| self.memo.put(key, id))
    }

    #[inline(always)]
    fn recall(&self, key: u64) -> Result<Id> {
        self.memo.get(key).ok_or_else(|| self.fault("refers to an object that it never made"))
    }

    fn tuple(&mut self, start: usize) -> Result<Id> {
        if let [first, second] = self.stack[start..] {
            self.stack.truncate(start);
            return self.add(Node::Pair([first, second]));
        }
        let first = self.pickle.tuples.len();
        self.pickle.tuples.extend(self.stack.drain(start..));
        self.span(first, self.pickle.tuples.len()).and_then(|span| self.add(Node::Tuple(span)))
    }

    #[inline(always)]
    fn span(&self, start: usize, end: usize) -> Result<Span> {
        let end = u32::try_from(end)
            .map_err(|_| unsupported!("its pickle holds over 4 GiB of text; save it with protocol 4"))?;
        Ok(Span { start: start as u32, end })
    }

    fn text(&mut self, bytes: &[u8]) -> Result<Node> {
        let start = self.pickle.texts.len();
        for chunk in bytes.utf8_chunks() {
            append_text(&mut self.pickle.texts, chunk.valid(), self.budget)?;
            if !chunk.invalid().is_empty() {
                append_text(&mut self.pickle.texts, "\u{fffd}", self.budget)?;
            }
        }
        self.span(start, self.pickle.texts.len()).map(Node::Text)
    }

    /// Most texts are short, and go from the cursor's buffer to the pool with no copy between.
    #[inline(always)]
    fn counted_text<const N: usize>(&mut self) -> Result<Node> {
        let (len, start) = (self.number::<N>()?, self.pickle.texts.len());
        let Some(text) = self.input.fill_buf()?.get(..len as usize).and_then(|bytes| str::from_utf8(bytes).ok()) else {
            return self.take(len).and_then(|bytes| self.text(&bytes));
        };
        append_text(&mut self.pickle.texts, text, self.budget)?;
        self.input.consume(len as usize);
        self.span(start, self.pickle.texts.len()).map(Node::Text)
    }

    fn object(&mut self, class: Id, args: Id) -> Result<Id> {
        self.add(Node::Object { class, args, contents: 0, is_new: false })
    }

    fn mark_as_new(&mut self, object: Id) -> Id {
        if let Node::Object { is_new, .. } = &mut self.pickle.nodes[object.index()] {
            *is_new = true;
        }
        object
    }

    /// An instance of one of Python 2's old classes, which is called only if it has arguments.
    fn instance(&mut self, class: Id, args: Id) -> Result<Id> {
        let is_new = self.pickle.tuple(args).is_some_and(<[Id]>::is_empty);
        self.add(Node::Object { class, args, contents: 0, is_new })
    }

    /// A call that the pickle implies, and doesn't spell out.
    pub(super) fn call(&mut self, function: &str, arguments: &[Id]) -> Result<Id> {
        let (function, start) = (self.add(Node::global(function))?, self.stack.len());
        self.stack.extend(arguments);
        self.tuple(start).and_then(|arguments| self.object(function, arguments))
    }

    /// Reads a whole pickle, with a stack and a memo of its own, from the middle of this one.
    pub(super) fn nested_pickle(&mut self) -> Result<Id> {
        let outer = (mem::take(&mut self.stack), mem::take(&mut self.marks), mem::take(&mut self.memo));
        self.is_nested = true;
        while let [opcode] = self.input.array()?
            && opcode != b'.'
        {
            self.step(opcode)?;
        }
        let root = self.pop()?;
        (self.stack, self.marks, self.memo) = outer;
        self.is_nested = false;
        Ok(root)
    }

    fn contents(&mut self, id: Id) -> Result<&mut Filling> {
        let Node::Object { contents: place, .. } = &mut self.pickle.nodes[id.index()] else {
            return Err(self.fault("adds to something that is not an object"));
        };
        if *place == 0 {
            self.budget.spend(2 * size_of::<Filling>() as u64)?;
            *place = self.pickle.contents.len() as u32;
            self.pickle.contents.push(Filling::default());
        }
        Ok(&mut self.pickle.contents[*place as usize])
    }

    /// A new container of the values above the mark.
    fn filled(&mut self, class: Id, fill: fn(&mut Self, Id, &[Id]) -> Result<()>) -> Result<Id> {
        let start = self.take_mark()?;
        let (members, container) = (self.stack.split_off(start), self.object(class, EMPTY_TUPLE)?);
        fill(self, container, &members).map(|()| container)
    }

    /// Moves the values from `start` into the container below them.
    fn extend(&mut self, start: usize, fill: fn(&mut Self, Id, &[Id]) -> Result<()>) -> Result<()> {
        let members = self.stack.split_off(start);
        fill(self, self.top()?, &members)
    }

    fn append(&mut self, list: Id, items: &[Id]) -> Result<()> {
        self.contents(list).map(|contents| contents.items.extend(items))
    }

    fn set_items(&mut self, dict: Id, flat: &[Id]) -> Result<()> {
        let (pairs, []) = flat.as_chunks() else { return Err(self.fault("has a key without a value")) };
        self.contents(dict).map(|contents| contents.entries.extend(pairs.iter().map(|&[key, value]| (key, value))))
    }

    /// Records a call, seeing through the helpers by which old protocols make an instance of a class.
    fn reduce(&mut self) -> Result<Id> {
        let (args, callable) = (self.pop()?, self.pop()?);
        let given = self.pickle.tuple(args).ok_or_else(|| self.fault("has a call whose arguments are not a tuple"))?;
        match (self.pickle.global(callable), given) {
            (Some("copyreg.__newobj__"), &[class, ..]) if let Node::Tuple(span) = self.pickle[args] => {
                let args = self.add(Node::Tuple(Span { start: span.start + 1, ..span }))?;
                self.object(class, args).map(|object| self.mark_as_new(object))
            }
            (Some("copyreg.__newobj__"), &[class, argument]) => {
                self.stack.push(argument);
                let args = self.tuple(self.stack.len() - 1)?;
                self.object(class, args).map(|object| self.mark_as_new(object))
            }
            (Some("copyreg._reconstructor"), &[class, base, content]) => {
                let object = self.reconstruct(class, content)?;
                self.contents(object)?.base = Some(base);
                Ok(object)
            }
            // It is how dill names a built-in class.
            (Some("dill._dill._load_type" | "dill.dill._load_type"), &[name])
                if let Some(name) = self.pickle.word(name) =>
            {
                global("builtins", name).and_then(|class| self.add(class))
            }
            _ => self.object(callable, args),
        }
    }

    /// An instance of `class` whose built-in base holds `content`.
    fn reconstruct(&mut self, class: Id, content: Id) -> Result<Id> {
        if let Some(base) = self.pickle.object(content) {
            let (items, entries) = (base.contents.items.clone(), base.contents.entries.clone());
            self.budget.spend((size_of_val(&*items) + size_of_val(&*entries)) as u64)?;
            let object = self.object(class, EMPTY_TUPLE)?;
            *self.contents(object)? = Filling { items, entries, ..Filling::default() };
            return Ok(object);
        }
        let args = match self.pickle[content] {
            Node::None => EMPTY_TUPLE,
            Node::Tuple(_) | Node::Pair(_) => content,
            _ => {
                self.stack.push(content);
                self.tuple(self.stack.len() - 1)?
            }
        };
        self.object(class, args)
    }
}

fn append_text(pool: &mut String, text: &str, budget: &Budget) -> Result<()> {
    budget.spend(text.len() as u64)?;
    pool.try_reserve(text.len()).map_err(|_| ErrorKind::OutOfMemory { bytes: pool.len() + text.len() })?;
    pool.push_str(text);
    Ok(())
}

/// A global by its Python 3 name.
fn global(module: &str, name: &str) -> Result<Node> {
    if module.len() + name.len() > LONGEST_WORD {
        return Err(malformed!("its pickle has a class whose name is over {LONGEST_WORD} bytes long"));
    }
    let module = match module {
        "__builtin__" => "builtins",
        "copy_reg" => "copyreg",
        other => other,
    };
    Ok(Node::Global(thin([module, name].join(".")), module.len() as u16))
}

/// A class known only by its number in the writer's `copyreg` registry.
fn extension(code: u64) -> Result<Node> {
    global("copyreg", &format!("extension_{code}"))
}
