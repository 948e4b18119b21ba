//! What each rule does.

use alloc::{
    format,
    string::{String, ToString},
    vec,
    vec::Vec,
};
use core::{mem, ops::Range};

use tensorkeep_core::{
    base::{Axes, Convention, DType, Error, ErrorKind, IndexMap, Result, invalid},
    tensor::{Assurance, AxisOrder, Layout, Orientation, Tensor},
};

#[cfg(feature = "std")]
use super::computed::{Computing, arithmetic};
use super::{
    builder::Rules,
    names::{Rewrite, renumbered},
    pattern::Pattern,
    rotary, rows,
    rule::Rule,
    stacks, warnings,
};
use crate::checkpoint::{Change, Changes, Checkpoint};

impl Checkpoint {
    /// The checkpoint that `rules` make of this one. No tensor is read: they become part of the one pass that reads.
    ///
    /// A bad pattern, a rule that doesn't fit a tensor that it matches, and two tensors with one name are errors. A
    /// rule that matches nothing is a [warning](Self::warnings).
    ///
    /// The result remembers where each tensor came from, so `apply(a)` and then `apply(b)` is `apply(a.then(b))`.
    pub fn apply(&self, rules: &Rules) -> Result<Self> {
        let original = self.history.original.clone().unwrap_or_else(|| self.clone().into());
        let mut items = Items::of(self);
        let mut result = self.emptied();
        result.history.removed.clone_from(&self.history.removed);
        let mut changes = Changes { idle_rules: self.changes().idle_rules.clone(), ..Changes::default() };
        for rule in &rules.0 {
            let explain = |error| if rule.computes() { self.blame(error) } else { in_rule(&error, rule, None) };
            if !items.apply(rule, &mut result).map_err(explain)? {
                changes.idle_rules.push(rule.to_string());
            }
        }

        result.contents.reserve(items.0.len());
        for item in items.0 {
            let change = item.change_from(&original);
            result.push(item.tensor).map_err(|_| clash(&changes.tensors, &change))?;
            changes.tensors.push(change);
        }
        changes.dropped = original.dropped_by(&changes.tensors);
        let is_cast = changes.tensors.iter().any(|change| change.cast);
        result.model.outdated.element_type = original.model.outdated.element_type || is_cast;
        result.contents.convention = convention_after(original.convention(), result.tensors());
        result.history.rules = self.history.rules.clone().then(rules.clone());
        result.history.changes = changes.into();
        result.history.original = Some(original);
        warnings::renew(&mut result);
        Ok(result)
    }
}

/// The convention that still holds for every matrix, if one does.
fn convention_after(before: Option<Convention>, tensors: &[Tensor]) -> Option<Convention> {
    let matrices = tensors.iter().filter(|tensor| tensor.shape.len() == 2);
    let mut conventions = matrices.map(|matrix| match matrix.layout.order() {
        AxisOrder::Stated(Orientation::OutIn) => Some(Convention::PyTorch),
        AxisOrder::Stated(Orientation::InOut) => Some(Convention::Burn),
        AxisOrder::Transposed(_) => None,
        AxisOrder::Unstated | AxisOrder::Saved(_) => before,
    });
    let first = conventions.next().unwrap_or(before);
    first.filter(|_| conventions.all(|convention| convention == first))
}

pub(super) fn in_rule(error: &Error, rule: &Rule, line: Option<usize>) -> Error {
    let problem = format!("in the rule `{rule}`: {}", error.kind());
    Error::from(ErrorKind::Rule { line, problem }).at_tensor(error.tensor().unwrap_or_default())
}

/// Finds what is wrong with a rule whatever the tensors are, such as a bad pattern.
pub(super) fn check(rule: &Rule) -> Result<()> {
    Items(Vec::new()).apply(rule, &mut Checkpoint::new()).map(drop)
}

fn clash(earlier: &[Change], later: &Change) -> Error {
    let first = earlier.iter().find(|change| change.name == later.name).unwrap_or(later);
    let [first, second] = [first, later].map(|change| change.sources.join(" + "));
    Error::from(ErrorKind::NameClash { first, second }).at_tensor(&later.name)
}

/// A tensor on its way through the rules.
#[derive(Clone)]
pub(super) struct Item {
    pub(super) tensor: Tensor,
    /// The places, in the checkpoint before any rule, of the tensors that it was made from.
    pub(super) sources: Vec<usize>,
    pub(super) reshaped: bool,
    /// If a rule computed its values, the type that it gave them.
    pub(super) computed_as: Option<DType>,
}

impl Item {
    fn change_from(&self, original: &Checkpoint) -> Change {
        let sources = || self.sources.iter().map(|&place| &original.tensors()[place]);
        let cast = match self.computed_as {
            Some(dtype) => dtype != self.tensor.dtype,
            None => sources().any(|source| source.dtype != self.tensor.dtype),
        };
        // The parts of one tensor may have been joined again.
        let mut names: Vec<String> = sources().map(|source| source.name().into()).collect();
        names.dedup();
        Change {
            name: self.tensor.name().into(),
            sources: names,
            cast,
            reshaped: self.reshaped,
            computed: self.computed_as.is_some(),
            computed_as: self.computed_as,
        }
    }
}

struct Items(Vec<Item>);

impl Items {
    /// The tensors of `checkpoint`, as far as earlier rules have brought them.
    fn of(checkpoint: &Checkpoint) -> Self {
        let tensors = checkpoint.tensors().iter().cloned();
        let Some(original) = &checkpoint.history.original else {
            let untouched = |(place, tensor)| Item { tensor, sources: vec![place], reshaped: false, computed_as: None };
            return Self(tensors.enumerate().map(untouched).collect());
        };
        let so_far = |(tensor, change): (Tensor, &Change)| Item {
            tensor,
            sources: change.sources.iter().filter_map(|name| original.position(name)).collect(),
            reshaped: change.reshaped,
            computed_as: change.computed_as,
        };
        Self(tensors.zip(&checkpoint.changes().tensors).map(so_far).collect())
    }
}

/// Each method returns whether its rule matched anything.
impl Items {
    /// `result` is the checkpoint that is being made, as yet without its tensors.
    fn apply(&mut self, rule: &Rule, result: &mut Checkpoint) -> Result<bool> {
        match rule {
            Rule::Subtree(path) => {
                let path = path.trim_end_matches('.');
                result.enter_subtree(path);
                let prefix = format!("{path}.");
                self.0.retain(|item| item.tensor.name.starts_with(&prefix));
                Ok(self.rename(|name| name.strip_prefix(&prefix).map(String::from)))
            }
            Rule::Keep(pattern) => self.select(pattern, true),
            Rule::Drop(pattern) => self.select(pattern, false),
            Rule::StripPrefix(prefix) => Ok(self.rename(|name| name.strip_prefix(prefix).map(String::from))),
            Rule::AddPrefix(prefix) => Ok(self.rename(|name| Some(format!("{prefix}{name}")))),
            Rule::Rename { from, to } => Rewrite::new(from, to).map(|rewrite| self.rename(|name| rewrite.apply(name))),
            Rule::Renumber(lists) => {
                let names: Vec<_> = self.0.iter().map(|item| item.tensor.name()).collect();
                let mut names = renumbered(&names, &lists.compile()?).into_iter();
                Ok(self.rename(|_| names.next().flatten()))
            }
            Rule::Cast(cast) => {
                let taken = cast.select(self.0.iter().map(|item| &item.tensor), result.values())?;
                for (item, _) in self.0.iter_mut().zip(&taken).filter(|(_, taken)| **taken) {
                    item.tensor = item.tensor.clone().unrounded(cast.to)?;
                }
                Ok(taken.contains(&true))
            }
            Rule::Transpose(pattern) => {
                self.rearrange(pattern, |tensor| (tensor.shape.len() == 2).then(|| permute(tensor, &[1, 0])))
            }
            Rule::Permute { matching, axes } => self.rearrange(matching, |tensor| Some(permute(tensor, axes))),
            Rule::Reshape { matching, shape } => {
                resolve_shape(shape, 0)?;
                self.rearrange(matching, |tensor| Some(reshape(tensor, shape)))
            }
            &Rule::Slice { ref matching, axis, start, end } => {
                let cut = |tensor: &Tensor| slice(tensor, axis, start..end.map_or_else(|| tensor.axis_len(axis), Ok)?);
                self.rearrange(matching, |tensor| Some(cut(tensor)))
            }
            Rule::Rank { rank, of, .. } if rank >= of => {
                Err(invalid!("ranks count from 0, so there is no rank {rank} of {of}"))
            }
            &Rule::Rank { ref matching, axis, rank, of } => {
                let share = |tensor: &Tensor| {
                    let len = tensor.axis_len(axis)?;
                    let edge = |rank: usize| len.div_ceil(of).saturating_mul(rank).min(len);
                    Ok(Tensor { is_share: of > 1, ..slice(tensor, axis, edge(rank)..edge(rank + 1))? })
                };
                self.rearrange(matching, |tensor| Some(share(tensor)))
            }
            Rule::Split { from, axis, to, sizes } => self.split(from, *axis, to, sizes.as_deref()),
            Rule::Join { from, axis, to } => self.join(from, *axis, to),
            Rule::Stack(lists) => stacks::stack(&mut self.0, &lists.compile()?),
            Rule::Unstack(lists) => stacks::unstack(&mut self.0, &lists.compile()?),
            Rule::Reorder { matching, axis, order } => {
                rows::check_order(order)?;
                self.rearrange(matching, |tensor| Some(rows::reorder(tensor, *axis, order)))
            }
            Rule::Regroup(heads) => {
                heads.units().and_then(|_| self.rearrange(&heads.matching, |tensor| Some(heads.gather(tensor))))
            }
            Rule::Interleave(heads) => {
                heads.units().and_then(|_| self.rearrange(&heads.matching, |tensor| Some(heads.interleave(tensor))))
            }
            Rule::AsIs(pattern) => self.state(pattern, |layout| layout.set_assurance(Assurance::Stated)),
            #[cfg(feature = "std")]
            Rule::Add { matching, value } => arithmetic::add(&mut self.0, matching, *value),
            #[cfg(feature = "std")]
            Rule::Scale { matching, by } => arithmetic::scale(&mut self.0, matching, *by),
            #[cfg(feature = "std")]
            Rule::LogNegative(pattern) => arithmetic::of_each(&mut self.0, pattern, |value| (-value).ln(), |_| None),
            #[cfg(feature = "std")]
            Rule::NegativeExp(pattern) => arithmetic::of_each(&mut self.0, pattern, |value| -value.exp(), |_| None),
            Rule::Rotary(rule) => {
                rule.check()?;
                self.rearrange(&rule.matching, |tensor| Some(rotary::reorder(tensor, rule.rotary())))
            }
            #[cfg(feature = "std")]
            Rule::Dequantize(stated) => Computing { items: &mut self.0, result }.dequantize(stated),
            #[cfg(feature = "std")]
            Rule::Lora(lora) => Computing { items: &mut self.0, result }.lora(lora),
            #[cfg(feature = "std")]
            Rule::WeightNorm {} => Computing { items: &mut self.0, result }.weight_norm(),
            Rule::Convention { matching, is } => {
                self.state(matching, |layout| layout.set_order(AxisOrder::Stated((*is).into())))
            }
            Rule::Tie { name, to } => Ok(self.tie(name, to)),
        }
    }

    fn state(&mut self, pattern: &Pattern, state: impl Fn(&mut Layout)) -> Result<bool> {
        let matcher = pattern.compile()?;
        let matched = self.0.iter_mut().filter(|item| matcher.matches(item.tensor.name()));
        Ok(matched.map(|item| state(&mut item.tensor.layout)).count() > 0)
    }

    fn select(&mut self, pattern: &Pattern, keep: bool) -> Result<bool> {
        let (matcher, before) = (pattern.compile()?, self.0.len());
        self.0.retain(|item| matcher.matches(item.tensor.name()) == keep);
        Ok(if keep { !self.0.is_empty() } else { self.0.len() < before })
    }

    fn rename(&mut self, mut new_name: impl FnMut(&str) -> Option<String>) -> bool {
        let mut matched = false;
        for Item { tensor, .. } in &mut self.0 {
            if let Some(name) = new_name(&tensor.name) {
                (tensor.name, matched) = (name.into(), true);
            }
        }
        matched
    }

    fn rearrange(&mut self, pattern: &Pattern, change: impl Fn(&Tensor) -> Option<Result<Tensor>>) -> Result<bool> {
        let (matcher, mut matched) = (pattern.compile()?, false);
        for item in self.0.iter_mut().filter(|item| matcher.matches(item.tensor.name())) {
            if let Some(tensor) = change(&item.tensor) {
                (item.tensor, item.reshaped, matched) = (tensor?, true, true);
            }
        }
        Ok(matched)
    }

    fn split(&mut self, from: &str, axis: usize, to: &[String], sizes: Option<&[usize]>) -> Result<bool> {
        if to.is_empty() || sizes.is_some_and(|sizes| sizes.len() != to.len()) {
            return Err(invalid!("it needs at least one new name, and as many sizes as names"));
        }
        let rewrites = to.iter().map(|to| Rewrite::new(from, to)).collect::<Result<Vec<_>>>()?;
        let mut matched = false;
        for item in mem::take(&mut self.0) {
            let whole = &item.tensor;
            let Some(names) = rewrites.iter().map(|rewrite| rewrite.apply(&whole.name)).collect::<Option<Vec<_>>>()
            else {
                self.0.push(item);
                continue;
            };
            let len = whole.axis_len(axis)?;
            let sizes = sizes.map_or_else(|| vec![len / to.len(); to.len()], Vec::from);
            if sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) != Some(len) {
                return Err(invalid!("parts of {sizes:?} don't add up to axis {axis} of {:?}", whole.shape)
                    .at_tensor(&whole.name));
            }
            let mut start = 0;
            for (name, size) in names.into_iter().zip(sizes) {
                let tensor = Tensor { id: None, ..slice(whole, axis, start..start + size)?.named(name) };
                self.0.push(Item { tensor, sources: item.sources.clone(), reshaped: true, ..item });
                start += size;
            }
            matched = true;
        }
        Ok(matched)
    }

    fn join(&mut self, from: &[String], axis: usize, to: &str) -> Result<bool> {
        let rewrites = from.iter().map(|from| Rewrite::new(from, to)).collect::<Result<Vec<_>>>()?;
        /// A joined tensor, which takes the place of the first of its parts.
        struct Group {
            place: usize,
            parts: Vec<Option<Item>>,
        }
        let mut groups: IndexMap<String, Group> = IndexMap::default();
        for item in mem::take(&mut self.0) {
            let found =
                rewrites.iter().enumerate().find_map(|(part, rewrite)| Some((part, rewrite.apply(&item.tensor.name)?)));
            let Some((part, name)) = found else {
                self.0.push(item);
                continue;
            };
            let group = groups.entry(name.clone()).or_insert_with(|| {
                self.0.push(item.clone());
                Group { place: self.0.len() - 1, parts: vec![None; from.len()] }
            });
            if let Some(other) = group.parts[part].replace(item) {
                return Err(
                    invalid!("another tensor already has its position in `{name}`").at_tensor(&other.tensor.name)
                );
            }
        }
        for (name, group) in &groups {
            let (mut tensors, mut sources) = (Vec::new(), Vec::new());
            let mut computed_as = None;
            for (part, regex) in group.parts.iter().zip(from) {
                let part =
                    part.as_ref().ok_or_else(|| invalid!("none of its parts matches `{regex}`").at_tensor(name))?;
                tensors.push(part.tensor.clone());
                sources.extend(&part.sources);
                computed_as = computed_as.or(part.computed_as);
            }
            self.0[group.place] =
                Item { tensor: join(&tensors, axis)?.named(name.as_str()), sources, reshaped: true, computed_as };
        }
        Ok(!groups.is_empty())
    }

    fn tie(&mut self, name: &str, to: &str) -> bool {
        let find = |name| self.0.iter().find(|item| item.tensor.name() == name);
        let Some(original) = find(to).cloned() else { return false };
        if find(name).is_none() {
            self.0.push(Item { tensor: original.tensor.named(name), ..original });
        }
        true
    }
}

/// `shape` with its -1, if it has one, made the length that gives `count` elements.
fn resolve_shape(shape: &[isize], count: usize) -> Result<Axes<usize>> {
    if shape.iter().any(|&len| len < -1) || shape.iter().filter(|&&len| len == -1).count() > 1 {
        return Err(invalid!("a shape may have one -1, and no other negative length"));
    }
    let known = shape.iter().fold(1usize, |product, len| product.saturating_mul(len.unsigned_abs()));
    Ok(shape.iter().map(|&len| usize::try_from(len).unwrap_or(count.checked_div(known).unwrap_or(0))).collect())
}

fn permute(tensor: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let layout = if axes == [1, 0] { tensor.layout.transposed() } else { tensor.layout.rearranged() };
    Ok(Tensor { layout, ..tensor.clone().permute(axes)? })
}

fn reshape(tensor: &Tensor, shape: &[isize]) -> Result<Tensor> {
    let reshaped = tensor.clone().reshape(resolve_shape(shape, tensor.element_count())?)?;
    Ok(Tensor { layout: tensor.layout.rearranged(), ..reshaped })
}

fn slice(tensor: &Tensor, axis: usize, range: Range<usize>) -> Result<Tensor> {
    let sliced = tensor.slice(axis, range.clone())?;
    Ok(Tensor { layout: tensor.layout.sliced(axis, tensor.shape[axis], range), ..sliced })
}

fn join(parts: &[Tensor], axis: usize) -> Result<Tensor> {
    let joined = Tensor::join(parts, axis)?;
    Ok(Tensor { layout: Layout::joined(parts, axis), ..joined })
}
