//! What sets all of a checkpoint's names apart from the model's: a prefix, or gaps in the indexes of a list.

use alloc::{collections::BTreeSet, string::String, vec::Vec};
use core::cmp::Reverse;

use hashbrown::HashMap;

use super::{
    names::{Indexes, template},
    proposal::{Doubt, Question},
};
use crate::{base::parse_index, checkpoint::Checkpoint, load::Slot, rules::Rules, tensor::Tensor};

/// Lists with gaps that are worth trying. Real models have a handful.
const MOST_LISTS: usize = 16;

/// Every name that the model takes, with the number of elements that it must have.
pub(super) struct Accepted<'a>(HashMap<&'a str, usize>);

impl<'a> Accepted<'a> {
    pub(super) fn new(slots: &'a [Slot]) -> Self {
        let names = |slot: &'a Slot| {
            slot.names()
                .map(|(name, part)| (name, slot.shape.iter().product::<usize>() * part.map_or(1, |(_, count)| count)))
        };
        Self(slots.iter().flat_map(names).collect())
    }

    fn takes(&self, name: &str, tensor: &Tensor) -> bool {
        self.0.get(name) == Some(&tensor.element_count())
    }

    pub(super) fn count(&self, checkpoint: &Checkpoint) -> usize {
        checkpoint.tensors().iter().filter(|tensor| self.takes(tensor.name(), tensor)).count()
    }

    /// The prefix whose removal or addition matches most names, if that is at least half of the smaller side.
    pub(super) fn prefix(&self, checkpoint: &Checkpoint, wanted: usize) -> Result<Rules, Doubt> {
        let splits = |name: &'_ str| name.match_indices('.').map(|(at, _)| at + 1).collect::<Vec<_>>();
        let mut votes: HashMap<(bool, &str), usize> = HashMap::new();
        for tensor in checkpoint.tensors() {
            let parts = splits(tensor.name()).into_iter().map(|at| tensor.name().split_at(at));
            parts
                .filter(|(_, rest)| self.takes(rest, tensor))
                .for_each(|(prefix, _)| *votes.entry((true, prefix)).or_default() += 1);
        }
        for &name in self.0.keys() {
            let parts = splits(name).into_iter().map(|at| name.split_at(at));
            let fitting = parts.filter(|(_, rest)| checkpoint.get(rest).is_some_and(|tensor| self.takes(name, tensor)));
            fitting.for_each(|(prefix, _)| *votes.entry((false, prefix)).or_default() += 1);
        }
        let as_is = self.count(checkpoint);
        let mut votes: Vec<_> = votes
            .into_iter()
            .filter(|&(_, count)| count > as_is && 2 * count >= wanted.min(checkpoint.tensors().len()))
            .collect();
        votes.sort_by_key(|&(prefix, count)| (Reverse(count), prefix));
        let best: Vec<_> = votes.iter().take_while(|vote| vote.1 == votes[0].1).map(|vote| vote.0).collect();

        let is_alone = |prefix: &str| checkpoint.tensors().iter().all(|tensor| tensor.name().starts_with(prefix));
        Ok(match best[..] {
            [(true, prefix)] if votes[0].1 >= wanted && !is_alone(prefix) => {
                Rules::new().subtree(prefix.trim_end_matches('.'))
            }
            [(true, prefix)] => Rules::new().strip_prefix(prefix),
            [(false, prefix)] if as_is == 0 => Rules::new().add_prefix(prefix),
            [(true, _), (true, _), ..] => {
                let candidates = best.iter().map(|(_, prefix)| prefix.trim_end_matches('.').into()).collect();
                return Err(Doubt { wanted: Vec::new(), candidates, question: Question::Subtree });
            }
            _ => Rules::new(),
        })
    }
}

/// A rule for each kind of list whose indexes have gaps.
pub(super) fn renumberings(checkpoint: &Checkpoint) -> Vec<Rules> {
    let mut lists: HashMap<&str, BTreeSet<u64>> = HashMap::new();
    for name in checkpoint.tensors().iter().map(Tensor::name) {
        let mut start = 0usize;
        for segment in name.split('.') {
            if let Some(index) = parse_index(segment) {
                lists.entry(&name[..start.saturating_sub(1)]).or_default().insert(index);
            }
            start += segment.len() + 1;
        }
    }
    let gapped =
        lists.into_iter().filter(|(_, indexes)| indexes.last().is_some_and(|&last| last >= indexes.len() as u64));
    let globs: BTreeSet<String> = gapped
        .filter(|(list, _)| !list.contains(['*', '?', '{']))
        .map(|(list, _)| template(list, Indexes::Segments).0)
        .collect();
    globs.into_iter().take(MOST_LISTS).map(|glob| Rules::new().renumber(glob)).collect()
}
