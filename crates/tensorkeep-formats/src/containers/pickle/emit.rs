//! From a [`Tree`] back to a pickle. It uses no kind of opcode that Python's own pickler wouldn't.

use std::mem;

use tensorkeep_core::{
    base::{Budget, Result},
    io::{Source, Window},
};

use super::tree::{Made, Member, Node, Ref, Tree};

/// Python adds this many members at a time, which keeps the reader's stack short.
const BATCH: usize = 1000;

impl Tree {
    /// The pickle of all that the root reaches. Long literals are not read until it is.
    pub(crate) fn emit(&self, budget: &Budget) -> Result<Window> {
        let mut emitter = Emitter {
            tree: self,
            tasks: Vec::new(),
            memo: vec![None; self.nodes.len()],
            memo_len: 0,
            bytes: vec![0x80, self.protocol],
            pieces: Pieces::default(),
        };
        let mut steps = vec![Task::Visit(self.root)];
        steps.extend(discarding(&self.last_effects));
        steps.push(Task::Opcode(b'.'));
        emitter.schedule(steps);
        // A stack of tasks and no recursion, since a file can nest objects to any depth.
        while let Some(task) = emitter.tasks.pop() {
            budget.spend(size_of::<Task>() as u64)?;
            emitter.run(task);
        }
        emitter.flush();
        Ok(Window::new(emitter.pieces))
    }
}

enum Task {
    Opcode(u8),
    Visit(Ref),
    /// Makes the node of the operands that are now on the stack.
    Make(Ref),
}

struct Emitter<'a> {
    tree: &'a Tree,
    /// The next one is last.
    tasks: Vec<Task>,
    memo: Vec<Option<u32>>,
    memo_len: u32,
    /// What follows `pieces`.
    bytes: Vec<u8>,
    pieces: Pieces,
}

impl Emitter<'_> {
    fn schedule(&mut self, steps: Vec<Task>) {
        self.tasks.extend(steps.into_iter().rev());
    }

    fn run(&mut self, task: Task) {
        match task {
            Task::Opcode(opcode) => self.bytes.push(opcode),
            Task::Visit(node) => self.visit(self.tree.resolve(node)),
            Task::Make(node) => self.make(node),
        }
    }

    fn visit(&mut self, node: Ref) {
        if self.recall(node) {
            return;
        }
        let (is_marked, operands) = match &self.tree.nodes[node.0] {
            Node::Literal(opcodes) => {
                self.bytes.extend_from_slice(opcodes);
                let is_small = opcodes.len() <= 5 || opcodes[0] == b'G';
                if !is_small {
                    self.remember(node);
                }
                return;
            }
            Node::LongLiteral(opcodes) => {
                self.flush();
                self.pieces.push(opcodes.clone());
                return self.remember(node);
            }
            Node::Tuple(_) | Node::FrozenSet(_) => {
                (true, self.tree.current_members(node).iter().map(|member| member.value).collect())
            }
            Node::Made(made) => (made.is_marked, made.operands.clone()),
        };
        self.tasks.push(Task::Make(node));
        self.tasks.extend(operands.into_iter().rev().map(Task::Visit));
        if is_marked {
            self.bytes.push(b'(');
        }
    }

    fn make(&mut self, node: Ref) {
        let kind = &self.tree.nodes[node.0];
        match kind {
            Node::Made(made) => self.bytes.extend_from_slice(&made.opcode),
            Node::FrozenSet(_) => self.bytes.push(0x91),
            _ => self.bytes.push(b't'),
        }
        // One of its operands led back to it, and so made it already. That one must be the only one.
        if self.memo[node.0].is_some() {
            self.bytes.push(b'0');
            self.recall(node);
            return;
        }
        self.remember(node);
        if let Node::Made(made) = kind {
            self.schedule(filling(made, &self.tree.current_members(node)));
        }
    }

    fn remember(&mut self, node: Ref) {
        self.memo[node.0] = Some(self.memo_len);
        self.memo_opcode(*b"qr", self.memo_len);
        self.memo_len += 1;
    }

    fn recall(&mut self, node: Ref) -> bool {
        let Some(key) = self.memo[node.0] else { return false };
        self.memo_opcode(*b"hj", key);
        true
    }

    fn memo_opcode(&mut self, [short, long]: [u8; 2], key: u32) {
        if let Ok(key) = u8::try_from(key) {
            return self.bytes.extend([short, key]);
        }
        self.bytes.push(long);
        self.bytes.extend(key.to_le_bytes());
    }

    fn flush(&mut self) {
        self.pieces.push(Window::memory(mem::take(&mut self.bytes)));
    }
}

/// The steps that give a new object its members and its state.
fn filling(made: &Made, members: &[Member]) -> Vec<Task> {
    let mut steps = Vec::new();
    let runs = members.chunk_by(|a, b| a.key.is_some() == b.key.is_some());
    for batch in runs.flat_map(|run| run.chunks(BATCH)) {
        steps.push(Task::Opcode(b'('));
        for member in batch {
            steps.extend(member.key.map(Task::Visit));
            steps.push(Task::Visit(member.value));
        }
        steps.push(Task::Opcode(match batch[0].key {
            Some(_) => b'u',
            None if made.is_set => 0x90,
            None => b'e',
        }));
    }
    steps.extend(made.states.iter().flat_map(|&state| [Task::Visit(state), Task::Opcode(b'b')]));
    steps.extend(discarding(&made.effects));
    steps
}

fn discarding(calls: &[Ref]) -> impl Iterator<Item = Task> {
    calls.iter().flat_map(|&call| [Task::Visit(call), Task::Opcode(b'0')])
}

/// Windows end to end, each with the offset at which it starts.
#[derive(Default)]
struct Pieces(Vec<(u64, Window)>);

impl Pieces {
    fn push(&mut self, piece: Window) {
        self.0.push((self.size(), piece));
    }
}

impl Source for Pieces {
    fn size(&self) -> u64 {
        self.0.last().map_or(0, |(start, piece)| start + piece.len())
    }

    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        let first = self.0.partition_point(|(start, piece)| start + piece.len() <= offset);
        for (start, piece) in &self.0[first..] {
            if buffer.is_empty() {
                break;
            }
            let len = (start + piece.len() - offset).min(buffer.len() as u64);
            let (part, rest) = mem::take(&mut buffer).split_at_mut(len as usize);
            piece.read_at(offset - start, part)?;
            (offset, buffer) = (offset + len, rest);
        }
        Ok(())
    }
}
