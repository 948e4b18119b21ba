//! What sets all of a checkpoint's names apart from the model's: a prefix, or the subtree that the model is in.

use alloc::{format, string::String, vec::Vec};
use core::cmp::Reverse;

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{IndexMap, Quoted},
    tensor::Tensor,
};

use super::{
    likely, listed,
    meaning::vocabulary,
    proposal::{Answer, Doubt},
};
use crate::{
    checkpoint::Checkpoint,
    load::{
        Slot,
        names::{is_index, is_tractable, leaf},
    },
    rules::Rules,
};

/// What to do with a prefix.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Change<'a> {
    Add(&'a str),
    Strip(&'a str),
}

/// The checkpoint without its frame and with names for its nameless tensors, and the rules that make it so.
pub(super) fn framed(given: &Checkpoint, slots: &[Slot]) -> Result<(Checkpoint, Rules), Doubt> {
    let likely_names = likely::renames(given, slots);
    let named = (!likely_names.is_empty()).then(|| given.apply(&likely_names).ok()).flatten();
    let rules = match listed::renames(given, slots) {
        Some(rules) => rules?,
        None => likely_names.then(frame(named.as_ref().unwrap_or(given), slots)?),
    };
    // Taking a prefix off may give two tensors one name.
    match given.apply(&rules) {
        Ok(framed) => Ok((framed, rules)),
        Err(_) => match given.apply(&Rules::new()) {
            Ok(unframed) => Ok((unframed, Rules::new())),
            Err(error) => Err(Doubt::without_answers(format!("{error}"))),
        },
    }
}

/// The rule for the prefix whose removal or addition matches most names, if that is at least half of the smaller side.
fn frame(checkpoint: &Checkpoint, slots: &[Slot]) -> Result<Rules, Doubt> {
    let accepted = Accepted::new(slots);
    let tensors = checkpoint.tensors();
    let as_is = tensors.iter().filter(|tensor| accepted.takes(tensor.name(), tensor)).count();
    let is_enough = |count: usize| count > as_is && 2 * count >= slots.len().min(tensors.len());
    let mut votes: Vec<_> = accepted.votes(checkpoint).into_iter().filter(|&(_, count)| is_enough(count)).collect();
    votes.sort_by_key(|&(change, count)| (Reverse(count), change));
    let Some(&(_, most)) = votes.first() else {
        let copies = if as_is == 0 { copies(checkpoint, slots) } else { Vec::new() };
        return if copies.is_empty() { Ok(Rules::new()) } else { Err(which_subtree(copies)) };
    };
    let best: Vec<Change<'_>> = votes.iter().filter(|&&(_, count)| count == most).map(|&(change, _)| change).collect();

    // What lies outside a subtree goes with it, so that must be no part of the model.
    let may_leave_the_rest = |prefix: &str| {
        let mut rest = tensors.iter().map(Tensor::name).filter(|name| !name.starts_with(prefix)).peekable();
        most >= slots.len() && rest.peek().is_some() && !rest.any(vocabulary::is_adapter)
    };
    Ok(match best[..] {
        [Change::Strip(prefix)] if may_leave_the_rest(prefix) => Rules::new().subtree(prefix.trim_end_matches('.')),
        [Change::Strip(prefix)] => Rules::new().strip_prefix(prefix),
        [Change::Add(prefix)] if as_is == 0 => Rules::new().add_prefix(prefix),
        [Change::Strip(_), Change::Strip(_), ..] => {
            let path =
                |&(Change::Add(prefix) | Change::Strip(prefix)): &Change<'_>| prefix.trim_end_matches('.').into();
            return Err(which_subtree(best.iter().map(path).collect()));
        }
        _ => Rules::new(),
    })
}

/// The subtrees with the same names in them, such as `model` and `ema`, if the model has room for only one.
fn copies(checkpoint: &Checkpoint, slots: &[Slot]) -> Vec<String> {
    /// As deep as `state_dict.model_ema.module`.
    const MOST_DEPTH: usize = 3;
    let mut subtrees: IndexMap<&str, Vec<(&str, usize)>> = IndexMap::default();
    for tensor in checkpoint.tensors() {
        for (prefix, rest) in cuts(tensor.name()).take(MOST_DEPTH) {
            subtrees.entry(prefix.trim_end_matches('.')).or_default().push((rest, tensor.element_count()));
        }
    }
    let size = |slot: &Slot| slot.shape.iter().fold(1usize, |count, &len| count.saturating_mul(len));
    let model = slots.iter().map(size).fold(0, usize::saturating_add);
    let mut alike: IndexMap<Vec<(&str, usize)>, Vec<String>> = IndexMap::default();
    for (path, mut contents) in subtrees {
        let own = contents.iter().map(|&(_, count)| count).fold(0, usize::saturating_add);
        if own >= model - model / 4 && contents.len() > 2 && !is_index(leaf(path)) {
            contents.sort_unstable();
            alike.entry(contents).or_default().push(path.into());
        }
    }
    alike.into_values().find(|paths| paths.len() > 1).unwrap_or_default()
}

fn which_subtree(paths: Vec<String>) -> Doubt {
    Doubt {
        question: format!("these subtrees fit equally well: {}; which is the model?", Quoted(&paths)),
        answers: paths.iter().map(|path| Answer::new(format!("`{path}`"), Rules::new().subtree(path))).collect(),
        wanted: Vec::new(),
        candidates: paths,
    }
}

/// Every name that the model takes, with the number of elements that it must have.
struct Accepted<'a>(HashMap<&'a str, usize>);

impl<'a> Accepted<'a> {
    fn new(slots: &'a [Slot]) -> Self {
        let mut counts = HashMap::new();
        for slot in slots {
            for (name, part) in slot.names() {
                let parts = part.map_or(1, |(_, count)| count);
                counts.insert(name, slot.shape.iter().fold(parts, |count, &len| count.saturating_mul(len)));
            }
        }
        Self(counts)
    }

    fn takes(&self, name: &str, tensor: &Tensor) -> bool {
        self.0.get(name) == Some(&tensor.element_count())
    }

    /// How many names each change would match.
    fn votes(&self, checkpoint: &'a Checkpoint) -> HashMap<Change<'a>, usize> {
        let mut votes = HashMap::new();
        for tensor in checkpoint.tensors() {
            for (prefix, _) in cuts(tensor.name()).filter(|(_, rest)| self.takes(rest, tensor)) {
                *votes.entry(Change::Strip(prefix)).or_default() += 1;
            }
        }
        for &name in self.0.keys() {
            for (prefix, rest) in cuts(name) {
                if checkpoint.get(rest).is_some_and(|tensor| self.takes(name, tensor)) {
                    *votes.entry(Change::Add(prefix)).or_default() += 1;
                }
            }
        }
        votes
    }
}

/// Each way to cut a name after a dot.
fn cuts(name: &str) -> impl Iterator<Item = (&str, &str)> {
    let name = if is_tractable(name) { name } else { "" };
    name.match_indices('.').map(move |(dot, _)| name.split_at(dot + 1))
}
