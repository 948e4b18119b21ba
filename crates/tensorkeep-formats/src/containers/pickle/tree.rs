//! The faithful tree: each object of a pickle with the very opcodes that made it, so that it can be changed in one
//! place and written back as it came everywhere else. The arena beside it says what the objects mean.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Budget, Result, allocation, unsupported},
    io::{Cursor, Window},
};

use super::{
    arena::{Id, Pickle},
    machine::load_watched,
};

/// A longer literal, such as an array's bytes, stays in the file.
const LONGEST_COPY: u64 = 64 << 10;

/// A node's place in its [`Tree`]. An object that was read has the number of its [`Id`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ref(pub(super) usize);

impl From<Id> for Ref {
    fn from(id: Id) -> Self {
        Self(id.index())
    }
}

/// One member's place in the container that holds it. Changes to other members don't move it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub(crate) holder: Ref,
    pub(crate) index: usize,
}

/// An item, or with a key, an entry.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub(crate) key: Option<Ref>,
    pub(crate) value: Ref,
    pub(crate) is_removed: bool,
}

impl Member {
    pub(crate) fn new(key: Option<Ref>, value: Ref) -> Self {
        Self { key, value, is_removed: false }
    }
}

#[derive(Clone)]
pub(super) enum Node {
    /// Opcodes that push one value, and refer to no other node.
    Literal(Box<[u8]>),
    LongLiteral(Window),
    Tuple(Vec<Member>),
    FrozenSet(Vec<Member>),
    Made(Box<Made>),
}

/// What an opcode made of its operands, and all that was done to it afterwards.
#[derive(Clone, Default)]
pub(super) struct Made {
    /// Whether a mark comes before the operands.
    pub(super) is_marked: bool,
    pub(super) operands: Vec<Ref>,
    pub(super) opcode: Box<[u8]>,
    pub(super) members: Vec<Member>,
    /// Whether items are added to it as to a set, and not appended.
    pub(super) is_set: bool,
    pub(super) states: Vec<Ref>,
    /// Calls whose results are thrown away, as when a function sets the object's state.
    pub(super) effects: Vec<Ref>,
}

pub(crate) struct Tree {
    pub(super) nodes: Vec<Node>,
    pub(crate) root: Ref,
    /// At least 2, since that is what new nodes are spelled in.
    pub(crate) protocol: u8,
    /// The effects that belong to no object.
    pub(super) last_effects: Vec<Ref>,
    /// New members, by the slot that they come before.
    inserted: HashMap<Slot, Vec<Member>>,
    redirects: HashMap<Ref, Ref>,
}

impl Tree {
    /// Reads the pickle at the start of `source`, both as a tree and as an arena.
    pub(crate) fn load(source: &Window, budget: &Budget) -> Result<(Self, Pickle)> {
        let tree = Self {
            nodes: Vec::new(),
            root: Ref(0),
            protocol: 2,
            last_effects: Vec::new(),
            inserted: HashMap::new(),
            redirects: HashMap::new(),
        };
        let mut recorder = Recorder { tree, source: Cursor::new(source.clone()), stack: Vec::new(), budget };
        let mut input = Cursor::new(source.clone());
        let pickle = load_watched(&mut input, budget, |opcode, end, stack| recorder.record(opcode, end, stack))?;
        let mut tree = recorder.tree;
        tree.nodes.resize(pickle.len(), Node::Tuple(Vec::new()));
        tree.root = pickle.root.into();
        Ok((tree, pickle))
    }

    fn add(&mut self, node: Node) -> Ref {
        self.nodes.push(node);
        Ref(self.nodes.len() - 1)
    }

    /// A new value, from opcodes that push it without using the memo.
    pub(crate) fn literal(&mut self, opcodes: Vec<u8>) -> Ref {
        self.add(Node::Literal(opcodes.into()))
    }

    /// A new call of `function`.
    pub(crate) fn call(&mut self, function: Ref, args: &[Ref]) -> Ref {
        let args = self.add(Node::Tuple(args.iter().map(|&arg| Member::new(None, arg)).collect()));
        self.add(Node::Made(Made { operands: vec![function, args], opcode: (*b"R").into(), ..Made::default() }.into()))
    }

    /// A new tuple with the same members, if `node` is one.
    pub(crate) fn copy_tuple(&mut self, node: Ref) -> Option<Ref> {
        let tuple @ (Node::Tuple(_) | Node::FrozenSet(_)) = &self.nodes[node.0] else { return None };
        Some(self.add(tuple.clone()))
    }

    /// Makes a mapping that was called with a list of pairs into one that is called empty and then filled.
    pub(crate) fn refill(&mut self, mapping: Ref, entries: &[(Id, Id)]) {
        let no_args = self.add(Node::Tuple(Vec::new()));
        if let Node::Made(made) = &mut self.nodes[mapping.0]
            && let [_class, args] = &mut made.operands[..]
        {
            *args = no_args;
            made.members = entries.iter().map(|&(key, value)| Member::new(Some(key.into()), value.into())).collect();
        }
    }

    /// Makes all that refers to `old` refer to `new`.
    pub(crate) fn redirect(&mut self, old: Ref, new: Ref) {
        self.redirects.insert(old, new);
    }

    pub(super) fn resolve(&self, node: Ref) -> Ref {
        self.redirects.get(&node).copied().unwrap_or(node)
    }

    /// The members that it was read with, in the order of their slots.
    pub(crate) fn members(&self, holder: Ref) -> &[Member] {
        match &self.nodes[holder.0] {
            Node::Tuple(members) | Node::FrozenSet(members) => members,
            Node::Made(made) => &made.members,
            Node::Literal(_) | Node::LongLiteral(_) => &[],
        }
    }

    /// Its operands and states.
    pub(crate) fn ingredients(&self, node: Ref) -> Vec<Ref> {
        match &self.nodes[node.0] {
            Node::Made(made) => [&made.operands[..], &made.states].concat(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn member_mut(&mut self, slot: Slot) -> &mut Member {
        match &mut self.nodes[slot.holder.0] {
            Node::Tuple(members) | Node::FrozenSet(members) => &mut members[slot.index],
            Node::Made(made) => &mut made.members[slot.index],
            Node::Literal(_) | Node::LongLiteral(_) => unreachable!("a literal has no slots"),
        }
    }

    /// Adds a member before `slot`, whose index may be one past the last.
    pub(crate) fn insert(&mut self, slot: Slot, member: Member) {
        self.inserted.entry(slot).or_default().push(member);
    }

    /// The members that it has now.
    pub(super) fn current_members(&self, holder: Ref) -> Vec<Member> {
        let original = self.members(holder);
        let mut members = Vec::with_capacity(original.len());
        for index in 0..=original.len() {
            members.extend(self.inserted.get(&Slot { holder, index }).into_iter().flatten());
            members.extend(original.get(index).filter(|member| !member.is_removed));
        }
        members
    }
}

/// Follows the machine, and tells each opcode's operands by how it changed the stack.
struct Recorder<'a> {
    tree: Tree,
    /// One opcode behind the machine's own cursor.
    source: Cursor,
    /// The machine's stack before the opcode.
    stack: Vec<Ref>,
    budget: &'a Budget,
}

impl Recorder<'_> {
    /// `end` is where the opcode's argument ends, and `stack` is what the opcode left.
    fn record(&mut self, opcode: u8, end: u64, stack: &[Id]) -> Result<()> {
        let len = end - self.source.position();
        let top = stack.last().map(|&id| Ref::from(id));
        if len > LONGEST_COPY && self.stack.len() < stack.len() && !matches!(opcode, b'g' | b'i') {
            let literal = Node::LongLiteral(self.source.skip(len)?);
            return self.push(top, literal);
        }
        self.budget.spend(allocation(len))?;
        let spelling = self.source.bytes(len)?;
        match opcode {
            // PROTO
            0x80 => self.tree.protocol = spelling[1].max(2),
            // MARK, FRAME, READONLY_BUFFER and the kinds of PUT
            b'(' | 0x95 | 0x98 | b'p' | b'q' | b'r' | 0x94 => {}
            // DUP and the kinds of GET
            b'2' | b'g' | b'h' | b'j' => self.stack.extend(top),
            // POP, POP_MARK, APPEND, APPENDS, ADDITEMS, SETITEM, SETITEMS, BUILD
            b'0' | b'1' | b'a' | b'e' | 0x90 | b's' | b'u' | b'b' => {
                // The machine puts an array of its own making in place of joblib's wrapper, whose bytes follow it.
                if top.is_some_and(|top| top.0 >= self.tree.nodes.len()) {
                    return Err(unsupported!("its pickle has a joblib array, so its structure can't be kept"));
                }
                let operands = self.stack.split_off(stack.len());
                self.change(top, opcode, operands);
            }
            _ => {
                let operands = self.stack.split_off(stack.len() - 1);
                return self.push(top, made_by(spelling, operands));
            }
        }
        Ok(())
    }

    fn push(&mut self, top: Option<Ref>, node: Node) -> Result<()> {
        let Some(top) = top else { return Ok(()) };
        let heap = if matches!(node, Node::Made(_)) { size_of::<Made>() } else { 0 };
        self.budget.spend((size_of::<Node>() + heap) as u64)?;
        let nodes = &mut self.tree.nodes;
        nodes.resize(nodes.len().max(top.0 + 1), Node::Tuple(Vec::new()));
        nodes[top.0] = node;
        self.stack.push(top);
        Ok(())
    }

    fn change(&mut self, top: Option<Ref>, opcode: u8, mut operands: Vec<Ref>) {
        let nodes = &mut self.tree.nodes;
        let is_discarded = matches!(opcode, b'0' | b'1');
        if is_discarded {
            operands.retain(|node| matches!(&nodes[node.0], Node::Made(made) if !made.operands.is_empty()));
        }
        let Some(Node::Made(made)) = top.map(|top| &mut nodes[top.0]) else {
            // The machine lets nothing else be done to what is no object.
            return self.tree.last_effects.extend(operands);
        };
        match opcode {
            _ if is_discarded => made.effects.extend(operands),
            b'b' => made.states.extend(operands),
            b's' | b'u' => made.members.extend(entries(&operands)),
            _ => {
                made.is_set = opcode == 0x90;
                made.members.extend(items(&operands));
            }
        }
    }
}

fn made_by(spelling: Vec<u8>, operands: Vec<Ref>) -> Node {
    let empty = |opcode: u8, members| Made { opcode: [opcode].into(), members, ..Made::default() };
    let made = match spelling[0] {
        // EMPTY_TUPLE, TUPLE, TUPLE1, TUPLE2, TUPLE3
        b')' | b't' | 0x85..=0x87 => return Node::Tuple(items(&operands)),
        0x91 => return Node::FrozenSet(items(&operands)),
        b']' | b'l' => empty(b']', items(&operands)),
        b'}' | b'd' => empty(b'}', entries(&operands)),
        0x8f => Made { is_set: true, ..empty(0x8f, Vec::new()) },
        // INST, OBJ
        b'i' | b'o' => Made { is_marked: true, operands, opcode: spelling.into(), ..Made::default() },
        _ if operands.is_empty() => return Node::Literal(spelling.into()),
        _ => Made { operands, opcode: spelling.into(), ..Made::default() },
    };
    Node::Made(made.into())
}

fn items(values: &[Ref]) -> Vec<Member> {
    values.iter().map(|&value| Member::new(None, value)).collect()
}

fn entries(keys_and_values: &[Ref]) -> Vec<Member> {
    keys_and_values.chunks_exact(2).map(|pair| Member::new(Some(pair[0]), pair[1])).collect()
}
