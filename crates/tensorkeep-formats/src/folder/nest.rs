//! Putting values that were saved one by one back into a tree.

use hashbrown::HashMap;
use tensorkeep_core::base::{Budget, Result, malformed};

use crate::Value;

/// One step of a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place<'a> {
    Key(&'a str),
    Index(usize),
}

/// Remembers where each branch of one tree is, since searching a map for each of its keys takes quadratic time.
#[derive(Default)]
pub(super) struct Nest<'a> {
    /// By the number of the branch above, where the root is 0.
    branches: HashMap<(usize, Place<'a>), Branch>,
}

#[derive(Clone, Copy)]
struct Branch {
    number: usize,
    /// Where it stands in its map or list.
    position: usize,
}

impl<'a> Nest<'a> {
    /// Puts `value` at `path`, and makes the maps and lists on the way.
    pub(super) fn put(&mut self, root: &mut Value, path: &[Place<'a>], value: Value, budget: &Budget) -> Result<()> {
        let clash = || malformed!("its values' paths don't form a tree");
        let (mut node, mut number) = (root, 0);
        for &place in path {
            let key_len = if let Place::Key(key) = place { key.len() } else { 0 };
            budget.spend((key_len + 2 * size_of::<(usize, Place<'_>, Branch)>()) as u64)?;
            let branch = match self.branches.get(&(number, place)) {
                Some(&branch) => branch,
                None => {
                    let position = make_room(node, place, budget)?.ok_or_else(clash)?;
                    let branch = Branch { number: self.branches.len() + 1, position };
                    self.branches.insert((number, place), branch);
                    branch
                }
            };
            let child = match node {
                Value::Map(entries) => entries.get_mut(branch.position).map(|(_, child)| child),
                Value::List(items) => items.get_mut(branch.position),
                _ => None,
            };
            (node, number) = (child.ok_or_else(clash)?, branch.number);
        }
        *node = value;
        Ok(())
    }
}

/// Gives `node` a new child, and returns its position. `None` if the node is of the wrong kind.
fn make_room(node: &mut Value, place: Place<'_>, budget: &Budget) -> Result<Option<usize>> {
    if matches!(node, Value::Null) {
        *node = if matches!(place, Place::Key(_)) { Value::Map(Vec::new()) } else { Value::List(Vec::new()) };
    }
    match (node, place) {
        (Value::Map(entries), Place::Key(key)) => {
            budget.push(entries, (key.into(), Value::Null))?;
            Ok(Some(entries.len() - 1))
        }
        (Value::List(items), Place::Index(index)) => {
            budget.check(index.saturating_sub(items.len()).saturating_mul(size_of::<Value>()) as u64)?;
            while items.len() <= index {
                budget.push(items, Value::Null)?;
            }
            Ok(Some(index))
        }
        _ => Ok(None),
    }
}
