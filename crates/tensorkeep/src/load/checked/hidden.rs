//! The choices that inference can't ask about, since names and shapes are the same either way.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Convention, IndexMap, Result, Rotary, RotaryOrder},
    tensor::{Orientation, Tensor},
};
use tensorkeep_trace::Trace;

use super::explore::SLACK;
use crate::{
    checkpoint::Checkpoint,
    load::{
        infer::HEAD_SIZES,
        meaning::{may_make_keys, may_make_queries, other_order},
        names::{is_index, join, leaf, parent},
        script::Script,
    },
    rules::{Pattern, Rules},
};

/// How many values before the first wrong one a layer's output may be, to be its cause.
const BEHIND: usize = 12;
/// Without the layers' names in the trace, every layer is a suspect. Each costs a run.
const MOST_CHANGES: usize = 96;

/// The layers at one spot of repeated blocks.
struct Family<'a> {
    /// Their path, with `*` for each index.
    pattern: String,
    tensors: Vec<&'a Tensor>,
}

impl<'a> Family<'a> {
    /// The tensor of the first layer that has the most axes.
    fn weight(&self) -> &'a Tensor {
        self.tensors.iter().rev().max_by_key(|tensor| tensor.shape.len()).expect("a family has a tensor")
    }
}

/// Rules for `placed`, which has the model's names, that might mend the value at `reach` of the model's `run`.
pub(super) fn changes(placed: &Checkpoint, run: &Trace, reach: usize) -> Vec<Rules> {
    let mut outputs = HashMap::new();
    for (layer, place) in run.layers() {
        outputs.entry(layer).or_insert(place);
    }
    let is_suspect = |family: &Family<'_>| {
        let first = family.tensors.iter().filter_map(|tensor| outputs.get(parent(tensor.name()))).min();
        first.is_none_or(|&first| first <= reach + SLACK && reach <= first + BEHIND)
    };
    let mut suspects = families(placed);
    suspects.retain(is_suspect);

    let changer = Changer { placed };
    let mut changes = changer.rotary_orders();
    changes.extend([1.0, -1.0].map(|by| changer.offset_norms(by)));
    for (place, family) in suspects.iter().enumerate() {
        changes.extend(changer.of_matrices(family));
        changes.extend(suspects[..place].iter().filter_map(|other| changer.exchanged(family, other)));
    }
    // One that can't be written doesn't fit these tensors.
    changes.into_iter().flatten().filter(|rules| !rules.is_empty()).take(MOST_CHANGES).collect()
}

fn families(placed: &Checkpoint) -> Vec<Family<'_>> {
    let mut by_pattern: IndexMap<String, Vec<&Tensor>> = IndexMap::default();
    for tensor in placed.tensors().iter().filter(|tensor| tensor.dtype.is_float()) {
        // A layer that has only a number is a member of a sequence of unlike layers.
        let layer = parent(tensor.name());
        let blocks: Vec<&str> = parent(layer).split('.').map(|part| if is_index(part) { "*" } else { part }).collect();
        by_pattern.entry(join(&blocks.join("."), leaf(layer))).or_default().push(tensor);
    }
    by_pattern.into_iter().map(|(pattern, tensors)| Family { pattern, tensors }).collect()
}

struct Changer<'a> {
    placed: &'a Checkpoint,
}

impl Changer<'_> {
    /// Gives each tensor a rule, which gets the axis of its outputs.
    fn each(&self, tensors: &[&Tensor], rule: impl Fn(Rules, Pattern, usize) -> Rules) -> Result<Rules> {
        let mut script = Script::short(self.placed.clone());
        let with_axes = tensors.iter().map(|tensor| (tensor.name(), self.output_axis(tensor)));
        script.each(with_axes, |rules, pattern, &axis| rule(rules, pattern, axis))?;
        Ok(script.rules)
    }

    fn output_axis(&self, tensor: &Tensor) -> usize {
        let orientation = tensor.layout.order().known().or(self.placed.convention().map(Orientation::from));
        usize::from(tensor.shape.len() == 2 && orientation == Some(Orientation::InOut))
    }

    fn rows(&self, tensor: &Tensor) -> usize {
        tensor.shape.get(self.output_axis(tensor)).copied().unwrap_or(1)
    }

    /// The other order, or both orders for each size of head if the checkpoint doesn't show its own.
    fn rotary_orders(&self) -> Vec<Result<Rules>> {
        let tensors = self.placed.tensors();
        let known = tensors.iter().filter(|tensor| tensor.layout.known_rotary().is_some());
        let known: Vec<String> = known.map(|tensor| tensor.name().into()).collect();
        if !known.is_empty() {
            return vec![other_order(self.placed, &known)];
        }
        let is_rotated = |name: &String| may_make_queries(name) || may_make_keys(name);
        let changes = self.placed.changes().tensors.iter();
        let rotated = changes.filter(|change| is_rotated(&change.name) || change.sources.iter().any(is_rotated));
        let rotated: Vec<&Tensor> = rotated.filter_map(|change| self.placed.get(&change.name)).collect();
        let fits = |size: &&usize| rotated.iter().all(|tensor| self.rows(tensor).is_multiple_of(**size));
        let both = |&size: &usize| [RotaryOrder::Pairs, RotaryOrder::Halves].map(|order| Rotary::new(order, size));
        let reordered = |to: Rotary| self.each(&rotated, |rules, pattern, axis| rules.rotary(pattern, to.axis(axis)));
        HEAD_SIZES.iter().filter(fits).flat_map(both).map(reordered).collect()
    }

    /// For a model whose norms add 1 to their weights, where the checkpoint's don't, or the other way round.
    fn offset_norms(&self, by: f64) -> Result<Rules> {
        let is_norm = |tensor: &&Tensor| tensor.shape.len() == 1 && matches!(leaf(tensor.name()), "weight" | "gamma");
        let norms: Vec<&Tensor> = self.placed.tensors().iter().filter(is_norm).collect();
        self.each(&norms, |rules, pattern, _| rules.add(pattern, by))
    }

    /// A square weight transposed, a fused one with its halves swapped, or a query, key and value by head and by part.
    fn of_matrices(&self, family: &Family<'_>) -> Vec<Result<Rules>> {
        let weight = family.weight();
        let &[first, second] = &weight.shape[..] else { return Vec::new() };
        let rows = self.rows(weight);
        let columns = first + second - rows;
        let mut changes = Vec::new();
        if rows == columns {
            let matrices: Vec<&Tensor> = family.tensors.iter().copied().filter(|it| it.shape == weight.shape).collect();
            // The planner would turn back a matrix that knows of its transposition.
            let convention = |axis| if axis == 0 { Convention::PyTorch } else { Convention::Burn };
            changes.push(self.each(&matrices, |rules, pattern, axis| {
                rules.transpose(pattern.clone()).convention(pattern, convention(axis))
            }));
        }
        let members: Vec<&Tensor> = family.tensors.iter().copied().filter(|it| self.rows(it) == rows).collect();
        if rows > columns && rows.is_multiple_of(2) {
            changes.push(self.each(&members, |rules, pattern, axis| rules.reorder(pattern, axis, [1, 0])));
        }
        let sizes =
            HEAD_SIZES.iter().filter(|&&size| rows == 3 * columns && size < columns && columns.is_multiple_of(size));
        for heads in sizes.map(|size| columns / size) {
            changes.push(self.each(&members, |rules, pattern, axis| rules.regroup(pattern, axis, heads, [1; 3])));
            changes.push(self.each(&members, |rules, pattern, axis| rules.interleave(pattern, axis, heads, [1; 3])));
        }
        changes
    }

    /// Two siblings of one shape, whose names may have misled.
    fn exchanged(&self, first: &Family<'_>, second: &Family<'_>) -> Option<Result<Rules>> {
        if parent(&first.pattern) != parent(&second.pattern) || first.tensors.len() != second.tensors.len() {
            return None;
        }
        let mut goals = HashMap::new();
        for tensor in &first.tensors {
            let layer = join(parent(parent(tensor.name())), leaf(&second.pattern));
            let sibling = self.placed.get(&join(&layer, leaf(tensor.name()))).filter(|it| it.shape == tensor.shape)?;
            goals.extend([(tensor.name(), sibling.name()), (sibling.name(), tensor.name())]);
        }
        let mut script = Script::short(self.placed.clone());
        Some(script.rename(&goals).map(|()| script.rules))
    }
}
