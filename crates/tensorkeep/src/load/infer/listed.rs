//! Naming a bare list of parameters, as averaged weights and optimizers keep them.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{Quoted, parse_index},
    tensor::{Orientation, Tensor},
};

use super::{
    meaning::vocabulary::standard_leaf,
    proposal::{Answer, Doubt},
};
use crate::{
    checkpoint::Checkpoint,
    load::{
        Slot, is_bookkeeping,
        names::{folded, is_index, leaf, numbers, parent, split_leaf, template},
    },
    rules::Rules,
};

/// Each tensor takes a rule, and each rule a pass over all tensors.
const MOST_TENSORS: usize = 2048;

/// A rule for each tensor, if the checkpoint is one list with just the shapes of the model's parameters.
///
/// The list is in the order in which its model made them. That is known only for those that differ in their numbers.
pub(super) fn renames(checkpoint: &Checkpoint, slots: &[Slot]) -> Option<Result<Rules, Doubt>> {
    let list = as_list(checkpoint.tensors())?;
    let mut parameters: Vec<&Slot> = slots.iter().filter(|slot| !is_bookkeeping(&slot.path)).collect();
    if parameters.len() != list.len() {
        parameters.retain(|slot| !standard_leaf(leaf(&slot.path)).is_some_and(|leaf| leaf.starts_with("running_")));
    }
    if parameters.len() != list.len() || parameters.iter().any(|slot| is_index(leaf(&slot.path))) {
        return None;
    }

    let mut by_shape: HashMap<Vec<usize>, Vec<&Slot>> = HashMap::new();
    for &slot in &parameters {
        by_shape.entry(slot.shape_in(Orientation::OutIn)).or_default().push(slot);
    }
    let mut open: Vec<&str> = Vec::new();
    for alike in by_shape.values_mut() {
        let layers: HashSet<String> = alike.iter().map(|slot| template(parent(&slot.path))).collect();
        if layers.len() == 1 && alike.iter().all(|slot| standard_leaf(leaf(&slot.path)).is_some()) {
            alike.sort_by_cached_key(|slot| place(&slot.path));
        } else if alike.len() > 1 {
            open.extend(alike.iter().map(|slot| slot.path.as_str()));
        }
        alike.reverse();
    }
    let mut rules = Rules::new();
    for tensor in &list {
        let slot = by_shape.get_mut(&tensor.shape[..])?.pop()?;
        rules = rules.rename(format!("^{}$", regex::escape(tensor.name())), slot.path.replace('$', "$$"));
    }
    if open.is_empty() {
        return Some(Ok(rules));
    }

    open.sort_unstable();
    let (wanted, candidates) = (folded(open), folded(list.iter().map(|tensor| tensor.name())));
    let question = format!(
        "{} is a list without names, and the shapes don't tell {} apart; in which order is it?",
        Quoted(&candidates),
        Quoted(&wanted)
    );
    let answers = vec![Answer::new("in the order in which the model lists its parameters", rules)];
    Some(Err(Doubt { question, wanted, candidates, answers }))
}

/// The tensors in their order, if their names differ only in an index at the end.
fn as_list(tensors: &[Tensor]) -> Option<Vec<&Tensor>> {
    let list = parent(tensors.first()?.name());
    let is_member =
        |tensor: &Tensor| matches!(split_leaf(tensor.name()), (own, index) if own == list && is_index(index));
    if tensors.len() > MOST_TENSORS || !tensors.iter().all(is_member) {
        return None;
    }
    let mut members: Vec<&Tensor> = tensors.iter().collect();
    members.sort_by_key(|tensor| parse_index(leaf(tensor.name())));
    Some(members)
}

/// Layers come in the order of their numbers, and each makes its weight before its bias.
fn place(path: &str) -> (Vec<u64>, Option<usize>) {
    let leaves = ["weight", "bias", "running_mean", "running_var"];
    (numbers(path).collect(), leaves.iter().position(|&own| Some(own) == standard_leaf(leaf(path))))
}
