//! Finding and changing the members of a faithful tree by the dotted paths that opening gives them.
//!
//! A container is taken apart only when a path leads into it.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::base::{Budget, Result, unsupported};

use crate::{
    Value,
    containers::pickle::{Id, Member, Pickle, Ref, Slot, Tree},
    pytorch::{
        arrays, leaves,
        members::{Key, Members},
        pickler::Pickler,
    },
};

/// How far inside an object its members can lie. A traced module has them in a dict in a dict in its arguments.
const DEEPEST_HOLDER: usize = 3;

/// A container's number in its [`Outline`].
pub(super) type BranchId = usize;

/// One member of one container.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) branch: BranchId,
    pub(super) entry: usize,
}

/// A container as reached by one path. One that several paths reach is a branch for each.
pub(super) struct Branch {
    pub(super) id: Id,
    node: Ref,
    pub(super) parent: Option<Place>,
    pub(super) entries: Vec<Entry>,
    /// The entries that are still there, by name.
    numbers: HashMap<String, usize>,
    pub(super) is_keyed: bool,
    pub(super) is_module: bool,
    versions: Option<BranchId>,
}

pub(super) struct Entry {
    pub(super) name: String,
    /// The value that it was read with.
    pub(super) id: Id,
    key: Option<Id>,
    /// Usually one. A dict with attribute access holds each entry twice.
    pub(super) slots: Vec<Slot>,
    opened: Option<BranchId>,
}

pub(super) struct Outline<'a> {
    pub(super) pickle: &'a Pickle,
    pub(super) tree: Tree,
    /// Parents come before their children.
    pub(super) branches: Vec<Branch>,
    pub(super) root: BranchId,
    /// The names added to each holder, which two paths to one container must not add twice.
    added: HashSet<(Ref, String)>,
    budget: &'a Budget,
}

impl<'a> Outline<'a> {
    pub(super) fn new(pickle: &'a Pickle, tree: Tree, budget: &'a Budget) -> Result<Self> {
        let mut outline = Self { pickle, tree, branches: Vec::new(), root: 0, added: HashSet::new(), budget };
        outline.take_apart(pickle.root, None)?;
        Ok(outline)
    }

    pub(super) fn entry(&self, place: Place) -> &Entry {
        &self.branches[place.branch].entries[place.entry]
    }

    pub(super) fn places(&self, branch: BranchId) -> Vec<Place> {
        let mut entries: Vec<_> = self.branches[branch].numbers.values().copied().collect();
        entries.sort_unstable();
        entries.into_iter().map(|entry| Place { branch, entry }).collect()
    }

    pub(super) fn child(&self, branch: BranchId, name: &str) -> Option<Place> {
        Some(Place { branch, entry: *self.branches[branch].numbers.get(name)? })
    }

    /// The path of a member as it is now.
    pub(super) fn path(&self, place: Place) -> String {
        self.prefix(place.branch) + &self.entry(place).name
    }

    /// What the paths of a container's members start with: nothing, or its own path and a dot.
    pub(super) fn prefix(&self, branch: BranchId) -> String {
        self.branches[branch].parent.map_or_else(String::new, |parent| self.path(parent) + ".")
    }

    /// The member at `path`, if there is one.
    pub(super) fn find(&mut self, path: &str) -> Result<Option<Place>> {
        let along = self.along(path)?;
        Ok(along.into_iter().find_map(|(branch, rest)| self.child(branch, rest)))
    }

    /// The innermost mapping that `path` leads into, and the rest of the path.
    pub(super) fn innermost<'p>(&mut self, path: &'p str) -> Result<Option<(BranchId, &'p str)>> {
        let along = self.along(path)?;
        Ok(along.into_iter().filter(|&(branch, _)| self.branches[branch].is_keyed).min_by_key(|(_, rest)| rest.len()))
    }

    /// Each container that `path` leads into, with the rest of the path. Keys may hold dots, so the way can fork.
    fn along<'p>(&mut self, path: &'p str) -> Result<Vec<(BranchId, &'p str)>> {
        let mut found = vec![(self.root, path)];
        let mut next = 0;
        while let Some(&(branch, rest)) = found.get(next) {
            for (dot, _) in rest.match_indices('.') {
                if let Some(place) = self.child(branch, &rest[..dot])
                    && let Some(inner) = self.open(place)?
                {
                    found.push((inner, &rest[dot + 1..]));
                }
            }
            next += 1;
        }
        Ok(found)
    }

    /// The member at `place` as a container, if it is one.
    pub(super) fn open(&mut self, place: Place) -> Result<Option<BranchId>> {
        let Entry { id, opened, .. } = *self.entry(place);
        if opened.is_some() || leaves::leaf(self.pickle, id, self.budget)?.is_some() {
            return Ok(opened);
        }
        let branch = self.take_apart(id, Some(place))?;
        self.branches[place.branch].entries[place.entry].opened = Some(branch);
        Ok(Some(branch))
    }

    /// The `_metadata` of a state dict, which has an entry for each module.
    pub(super) fn open_versions(&mut self, branch: BranchId) -> Result<Option<BranchId>> {
        let state = self.pickle.object(self.branches[branch].id).and_then(|object| object.contents.state);
        let versions = state.and_then(|state| self.pickle.entry(state, "_metadata"));
        let Some(id) = versions else { return Ok(None) };
        let opened = self.branches[branch].versions.map_or_else(|| self.take_apart(id, None), Ok)?;
        self.branches[branch].versions = Some(opened);
        Ok(Some(opened))
    }

    fn take_apart(&mut self, id: Id, parent: Option<Place>) -> Result<BranchId> {
        let pickle = self.pickle;
        // Python 2 gives an `OrderedDict` its entries as a list of pairs.
        if let Some((class, object)) = pickle.call(id)
            && class.ends_with(".OrderedDict")
            && !object.args.is_empty()
            && self.tree.members(id.into()).is_empty()
        {
            self.tree.refill(id.into(), &pickle.entries(id).unwrap_or_default());
        }
        let members = Members::of(pickle, id);
        self.budget.spend((members.searched + 2 * members.list.len() * size_of::<Entry>()) as u64)?;
        let mut entries = Vec::new();
        for (position, member) in members.list.iter().enumerate() {
            let (name, key) = match member.key {
                Key::Index(index) => (index.to_string(), None),
                Key::Text(text) => ((*text).into(), None),
                Key::Object(key) => (leaves::key(pickle, key, position, self.budget)?, Some(key)),
            };
            entries.push(Entry { name, id: member.value, key, slots: Vec::new(), opened: None });
        }
        self.find_slots(arrays::object_elements(pickle, id).unwrap_or(id).into(), &mut entries)?;
        let numbers = entries.iter().map(|entry| entry.name.clone()).zip(0..).collect();
        let (is_keyed, is_module) = (members.keyed, members.is_module);
        self.branches.push(Branch {
            id,
            node: id.into(),
            parent,
            entries,
            numbers,
            is_keyed,
            is_module,
            versions: None,
        });
        Ok(self.branches.len() - 1)
    }

    /// Looks for where the tree holds each entry: in the object itself, or in its arguments or its state.
    fn find_slots(&self, object: Ref, entries: &mut [Entry]) -> Result<()> {
        let mut wanted: HashMap<(Option<Ref>, Ref), VecDeque<usize>> = HashMap::new();
        for (number, entry) in entries.iter().enumerate() {
            wanted.entry((entry.key.map(Ref::from), entry.id.into())).or_default().push_back(number);
        }
        // The members themselves are not searched.
        let mut seen: HashSet<Ref> = entries.iter().map(|entry| entry.id.into()).chain([object]).collect();
        let mut holders = vec![object];
        for _ in 0..=DEEPEST_HOLDER {
            let mut deeper = Vec::new();
            for holder in holders {
                let members = self.tree.members(holder);
                self.budget.spend(members.len() as u64)?;
                for (index, member) in members.iter().enumerate() {
                    let Some(numbers) = wanted.get_mut(&(member.key, member.value)) else { continue };
                    // Equal items take one slot each, in order.
                    let number = if member.key.is_some() { numbers.front().copied() } else { numbers.pop_front() };
                    if let Some(number) = number {
                        entries[number].slots.push(Slot { holder, index });
                    }
                }
                let inner = self.tree.ingredients(holder).into_iter().chain(members.iter().map(|member| member.value));
                deeper.extend(inner.filter(|&node| seen.insert(node)));
            }
            holders = deeper;
        }
        Ok(())
    }

    /// Makes a container the root, so that all outside it is left behind.
    pub(super) fn make_root(&mut self, branch: BranchId) {
        self.root = branch;
        self.tree.root = self.branches[branch].node;
        self.branches[branch].parent = None;
    }

    /// Python shares equal tuples freely, since they never change. So one that is about to change is copied first.
    fn make_changeable(&mut self, branch: BranchId) -> Result<()> {
        let Branch { id, node, parent, .. } = self.branches[branch];
        if node != id.into() {
            return Ok(());
        }
        let Some(copy) = self.tree.copy_tuple(node) else { return Ok(()) };
        self.branches[branch].node = copy;
        let slots = self.branches[branch].entries.iter_mut().flat_map(|entry| &mut entry.slots);
        for slot in slots.filter(|slot| slot.holder == node) {
            slot.holder = copy;
        }
        match parent {
            Some(parent) => self.replace(parent, copy),
            None => {
                self.tree.root = copy;
                Ok(())
            }
        }
    }

    fn slots_to_change(&mut self, place: Place) -> Result<Vec<Slot>> {
        self.make_changeable(place.branch)?;
        let slots = &self.entry(place).slots;
        if slots.is_empty() {
            return Err(unsupported!("`{}` is part of a Python object that can't be edited", self.path(place)));
        }
        Ok(slots.clone())
    }

    pub(super) fn replace(&mut self, place: Place, value: Ref) -> Result<()> {
        for slot in self.slots_to_change(place)? {
            self.tree.member_mut(slot).value = value;
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, place: Place) -> Result<()> {
        for slot in self.slots_to_change(place)? {
            self.tree.member_mut(slot).is_removed = true;
        }
        self.forget_name(place);
        Ok(())
    }

    /// Whether a member can go without shifting others.
    pub(super) fn has_key(&self, place: Place) -> bool {
        self.entry(place).key.is_some()
    }

    fn forget_name(&mut self, place: Place) {
        let Branch { entries, numbers, .. } = &mut self.branches[place.branch];
        let name = &entries[place.entry].name;
        if numbers.get(name) == Some(&place.entry) {
            numbers.remove(name);
        }
    }

    /// Gives members new keys, all at once. One that stays where another is going gives way to it.
    pub(super) fn rename(&mut self, renames: Vec<(Place, String)>) -> Result<()> {
        for (place, _) in &renames {
            self.forget_name(*place);
        }
        for (place, name) in renames {
            if let Some(in_the_way) = self.child(place.branch, &name) {
                self.remove(in_the_way)?;
            }
            let key = self.key_like(place, &name)?;
            for slot in self.slots_to_change(place)? {
                self.tree.member_mut(slot).key = Some(key);
            }
            self.branches[place.branch].numbers.insert(name.clone(), place.entry);
            self.branches[place.branch].entries[place.entry].name = name;
        }
        Ok(())
    }

    /// A key for `name`: an integer, if it spells one and the member at `like` has one.
    fn key_like(&mut self, like: Place, name: &str) -> Result<Ref> {
        if self.branches[like.branch].is_module && name.contains('.') {
            let path = self.path(like);
            return Err(unsupported!("`{path}` belongs to a pickled module, which can't hold the name `{name}`"));
        }
        let has_number = self.entry(like).key.is_some_and(|key| self.pickle.int(key).is_some());
        match name.parse::<i128>() {
            Ok(number) if has_number && number.to_string() == name => self.new_value(&Value::Int(number)),
            _ => self.new_value(&Value::Text(name.into())),
        }
    }

    pub(super) fn new_value(&mut self, value: &Value) -> Result<Ref> {
        let mut pickler = Pickler::default();
        pickler.value(value)?;
        Ok(self.tree.literal(pickler.bytes))
    }

    /// Adds an entry just after the member at `place`, which may have been removed.
    pub(super) fn add_after(&mut self, place: Place, name: &str, value: Ref) -> Result<()> {
        let key = self.key_like(place, name)?;
        for Slot { holder, index } in self.slots_to_change(place)? {
            self.insert(Slot { holder, index: index + 1 }, name, Member::new(Some(key), value));
        }
        Ok(())
    }

    /// Adds an entry at the end of a mapping, or an attribute to an object.
    pub(super) fn add_last(&mut self, branch: BranchId, name: &str, value: Ref) -> Result<()> {
        let Branch { id, node, is_module, ref entries, .. } = self.branches[branch];
        // A module's attributes come after its parameters, and a dict's entries before its attributes.
        let mut keyed = (0..entries.len()).filter(|&entry| entries[entry].key.is_some());
        let neighbour = if is_module { keyed.next_back() } else { keyed.next() };
        let (key, holders) = match neighbour.map(|entry| Place { branch, entry }) {
            Some(like) => {
                let holders = self.slots_to_change(like)?.iter().map(|slot| slot.holder).collect();
                (self.key_like(like, name)?, holders)
            }
            None if self.pickle.is_standard_container(id) => (self.new_value(&Value::Text(name.into()))?, vec![node]),
            None => return Err(unsupported!("`{}{name}` has no parent dict", self.prefix(branch))),
        };
        for holder in holders {
            let index = self.tree.members(holder).len();
            self.insert(Slot { holder, index }, name, Member::new(Some(key), value));
        }
        Ok(())
    }

    fn insert(&mut self, slot: Slot, name: &str, member: Member) {
        if self.added.insert((slot.holder, name.into())) {
            self.tree.insert(slot, member);
        }
    }

    /// Adds items to a list, tuple or set, before the one that had this index.
    pub(super) fn add_items(&mut self, branch: BranchId, index: usize, items: &[Value]) -> Result<()> {
        self.make_changeable(branch)?;
        let Branch { node, ref entries, .. } = self.branches[branch];
        let holder = entries.first().and_then(|entry| entry.slots.first()).map_or(node, |slot| slot.holder);
        for (number, item) in items.iter().enumerate() {
            let member = Member::new(None, self.new_value(item)?);
            self.insert(Slot { holder, index }, &(index + number).to_string(), member);
        }
        Ok(())
    }
}
