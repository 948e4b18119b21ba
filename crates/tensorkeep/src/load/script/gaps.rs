//! Closing the gaps in the indexes of a list, which takes one rule where renames take one a member.

use alloc::{collections::BTreeSet, string::String, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::{base::parse_index, tensor::Tensor};

use crate::{
    checkpoint::Checkpoint,
    load::names::{descent, is_index, is_tractable, numbers, split_leaf},
    rules::Rules,
};

/// Lists with gaps that are worth trying. Real models have a handful.
const MOST_LISTS: usize = 16;

/// The `renumber` rules that give some names the numbers of their goals, and that change no other name.
pub(super) fn renumberings(checkpoint: &Checkpoint, goals: &[Option<&str>]) -> Rules {
    let is_in_step = |tensor: &Tensor, goal: &str| numbers(tensor.name()).eq(numbers(goal));
    let mut rules = Rules::new();
    if checkpoint.tensors().iter().zip(goals).all(|(tensor, goal)| goal.is_none_or(|goal| is_in_step(tensor, goal))) {
        return rules;
    }
    let mut current = checkpoint.clone();
    for list in lists_with_gaps(checkpoint) {
        let rule = Rules::new().renumber(list);
        let Ok(result) = current.apply(&rule) else { continue };
        let mut outcomes = current.tensors().iter().zip(result.tensors()).zip(goals);
        if outcomes.all(|((old, new), goal)| old.name() == new.name() || goal.is_some_and(|goal| is_in_step(new, goal)))
        {
            rules = rules.then(rule);
            current = result;
        }
    }
    rules
}

/// A glob for each kind of list whose indexes have gaps.
fn lists_with_gaps(checkpoint: &Checkpoint) -> Vec<String> {
    let mut lists: HashMap<&str, BTreeSet<u64>> = HashMap::new();
    let names = checkpoint.tensors().iter().map(Tensor::name).filter(|name| is_tractable(name));
    for (list, member) in names.flat_map(descent).map(split_leaf) {
        if let Some(index) = parse_index(member) {
            lists.entry(list).or_default().insert(index);
        }
    }
    let mut globs = BTreeSet::new();
    for (list, indexes) in lists {
        if indexes.last().is_some_and(|&last| last >= indexes.len() as u64) && !list.contains(['*', '?', '{']) {
            let segments: Vec<&str> =
                list.split('.').map(|segment| if is_index(segment) { "*" } else { segment }).collect();
            globs.insert(segments.join("."));
        }
    }
    globs.into_iter().take(MOST_LISTS).collect()
}
