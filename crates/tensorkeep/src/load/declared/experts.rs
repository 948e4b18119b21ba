//! The experts of a mixture, which one code base keeps in a list and another in stacks.

use alloc::{collections::BTreeSet, format};

use hashbrown::HashSet;
use tensorkeep_core::base::parse_index;

use crate::{
    checkpoint::Checkpoint,
    load::{Slot, names::leaf},
    rules::{Pattern, Rules},
};

/// How one side keeps its experts.
#[derive(Default)]
struct Experts<'a> {
    /// The words for its lists, such as `experts`.
    lists: BTreeSet<&'a str>,
    /// The length of the longest.
    count: u64,
    /// The words for its stacks, such as `experts` or GGUF's `ffn_up_exps`.
    stacks: BTreeSet<&'a str>,
    /// The first axis of each tensor that has three.
    depths: HashSet<u64>,
}

impl<'a> Experts<'a> {
    fn of(tensors: impl Iterator<Item = (&'a str, &'a [usize])>) -> Self {
        let mut experts = Self::default();
        for (name, shape) in tensors {
            if let &[depth, _, _] = shape {
                experts.depths.insert(depth as u64);
            }
            let mut rest = name.split('.').skip_while(|word| !word.contains("expert") && !word.ends_with("_exps"));
            match (rest.next(), rest.next().and_then(parse_index)) {
                (Some(word), Some(index)) => {
                    experts.lists.insert(word);
                    experts.count = experts.count.max(index.saturating_add(1));
                }
                (Some(word), None) if shape.len() == 3 => drop(experts.stacks.insert(word)),
                _ => {}
            }
        }
        experts
    }
}

pub(super) fn as_the_model_has_them(checkpoint: &Checkpoint, slots: &[Slot]) -> Rules {
    let ours = Experts::of(checkpoint.tensors().iter().map(|tensor| (tensor.name(), tensor.shape())));
    let theirs = Experts::of(slots.iter().map(|slot| (slot.path.as_str(), &slot.shape[..])));
    if theirs.lists.is_empty() && theirs.depths.contains(&ours.count) {
        // transformers' stacks are parameters of their own, and no layers with a weight.
        let are_bare = slots.iter().any(|slot| slot.shape.len() == 3 && slot.path.ends_with("_proj"));
        return ours.lists.iter().fold(Rules::new(), |rules, word| match rules.stack(lists_called(word)) {
            stacked if are_bare => stacked.rename(format!(r"((^|\.){}\.\w+)\.weight$", regex::escape(word)), "$1"),
            stacked => stacked,
        });
    }
    // gpt-oss alone has these, and alternates the columns of its gate and up projections.
    let is_alternating = checkpoint.tensors().iter().any(|tensor| leaf(tensor.name()) == "gate_up_proj_bias");
    if ours.stacks.is_empty() || !ours.lists.is_empty() || !ours.depths.contains(&theirs.count) || is_alternating {
        return Rules::new();
    }
    let (mut rules, mut words) = (Rules::new(), ours.stacks);
    if words.iter().any(|word| word.ends_with("_exps")) {
        rules = rules.rename(r"\.ffn_(\w+)_exps\.", ".ffn.experts.${1}_proj.");
        words = ["experts"].into();
    }
    for word in words {
        let is_bare = |name: &str| name.ends_with("_proj") && name.split('.').any(|part| part == word);
        if checkpoint.tensors().iter().any(|tensor| is_bare(tensor.name())) {
            rules = rules.rename(format!(r"({}\.\w+_proj)$", regex::escape(word)), "$1.weight");
        }
        rules = rules.unstack(lists_called(word));
    }
    rules
}

fn lists_called(word: &str) -> Pattern {
    Pattern::regex(format!(r"(^|\.){}$", regex::escape(word)))
}
