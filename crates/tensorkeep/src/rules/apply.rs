//! What each rule does.

use alloc::{
    format,
    string::{String, ToString},
    vec,
    vec::Vec,
};
use core::{mem, ops::Range};

#[cfg(feature = "std")]
use super::computed::{self, Computing};
use super::{
    builder::Rules,
    names::{Rewrite, renumbered},
    pattern::Pattern,
    rotary::{self, tracking},
    rule::Rule,
};
use crate::{
    base::{Axes, Convention, DType, Error, ErrorKind, IndexMap, Result, invalid},
    checkpoint::{Change, Changes, Checkpoint, Warning},
    tensor::{Mark, Tensor},
};

impl Checkpoint {
    /// The checkpoint that `rules` make of this one. No tensor is read: they become part of the one pass that reads.
    ///
    /// A bad pattern, a rule that doesn't fit a tensor that it matches, and two tensors with one name are errors. A
    /// rule that matches nothing is not, and is listed in [`changes`](Self::changes) and in the report of a load.
    pub fn apply(&self, rules: &Rules) -> Result<Self> {
        // Rotary rows are recognized by the file's own names, and so before any rule can change those.
        let tensors = if rules.is_empty() { self.tensors().to_vec() } else { self.tensors_with_rotary_rows() };
        let item = |(index, tensor)| Item { tensor, sources: vec![index], reshaped: false, computed_as: None };
        let mut items = Items(tensors.into_iter().enumerate().map(item).collect());
        let mut result = self.emptied();
        let mut idle_rules = self.changes.idle_rules.clone();
        for rule in &rules.0 {
            let explain = |error| if rule.computes() { self.blame(error) } else { in_rule(&error, rule, None) };
            if !items.apply(rule, &mut result).map_err(explain)? {
                idle_rules.push(rule.to_string());
            }
        }

        let old = self.tensors();
        for rule in &rules.0 {
            if let Rule::Subtree(path) = rule {
                result.note_subtree(path);
            }
        }
        let mut changes = Changes { idle_rules, ..Changes::default() };
        let mut kept = vec![false; old.len()];
        for Item { tensor, sources, reshaped, computed_as } in items.0 {
            sources.iter().for_each(|&source| kept[source] = true);
            let cast = match computed_as {
                Some(dtype) => dtype != tensor.dtype,
                None => sources.iter().any(|&source| old[source].dtype != tensor.dtype),
            };
            result.origin.outdated.element_type |= cast;
            let sources = sources.iter().map(|&source| old[source].name().into()).collect();
            let change =
                Change { name: tensor.name().into(), sources, cast, reshaped, computed: computed_as.is_some() };
            result.push(tensor).map_err(|_| clash(&changes.tensors, &change))?;
            changes.tensors.push(change);
        }
        changes.dropped =
            old.iter().zip(kept).filter(|(_, kept)| !kept).map(|(tensor, _)| tensor.name().into()).collect();
        result.convention = convention_after(self.convention, result.tensors());
        if let Some(warning) = leading_dot(rules, &changes) {
            result.warn(warning);
        }
        result.changes = changes.into();
        result.origin.structure.entered.extend(rules.0.iter().map_while(|rule| match rule {
            Rule::Subtree(path) => Some(path.trim_end_matches('.').into()),
            _ => None,
        }));
        #[cfg(feature = "std")]
        computed::warn_of_casts(self, &mut result);
        Ok(result)
    }
}

/// A prefix that was given without its dot leaves names that nothing will load.
fn leading_dot(rules: &Rules, changes: &Changes) -> Option<Warning> {
    let change = changes.tensors.iter().find(|change| change.name.starts_with('.') && change.renamed())?;
    let was_stripped = |prefix| change.sources.iter().any(|source| source.contains(&format!("{prefix}.")));
    rules.0.iter().find_map(|rule| match rule {
        Rule::StripPrefix(prefix) if was_stripped(prefix) => {
            Some(Warning::LeadingDot { prefix: prefix.clone(), name: change.name.clone() })
        }
        _ => None,
    })
}

/// The convention that still holds for every matrix, if one does.
fn convention_after(before: Option<Convention>, tensors: &[Tensor]) -> Option<Convention> {
    let mut conventions = tensors.iter().filter(|tensor| tensor.shape.len() == 2).map(|tensor| match tensor.mark {
        Mark::Convention(convention) => Some(convention),
        Mark::Transposed => None,
        Mark::None | Mark::Saved(_) | Mark::Fused => before,
    });
    let first = conventions.next().unwrap_or(before);
    first.filter(|_| conventions.all(|convention| convention == first))
}

fn in_rule(error: &Error, rule: &Rule, line: Option<usize>) -> Error {
    let problem = format!("in the rule `{rule}`: {}", error.kind());
    Error::from(ErrorKind::Rule { line, problem }).at_tensor(error.tensor().unwrap_or_default())
}

/// Finds what is wrong with a rule whatever the tensors are, such as a bad pattern.
pub(super) fn check(rule: &Rule, line: usize) -> Result<()> {
    Items(Vec::new()).apply(rule, &mut Checkpoint::new()).map(drop).map_err(|error| in_rule(&error, rule, Some(line)))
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
    /// The places in the old checkpoint of the tensors that it was made from.
    pub(super) sources: Vec<usize>,
    pub(super) reshaped: bool,
    /// If a rule computed its values, the type that it gave them.
    pub(super) computed_as: Option<DType>,
}

struct Items(Vec<Item>);

/// Each method returns whether its rule matched anything.
impl Items {
    /// `result` is the checkpoint that is being made, as yet without its tensors.
    #[cfg_attr(not(feature = "std"), expect(unused_variables))]
    fn apply(&mut self, rule: &Rule, result: &mut Checkpoint) -> Result<bool> {
        match rule {
            Rule::Subtree(path) => {
                let prefix = format!("{}.", path.trim_end_matches('.'));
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
                let taken = cast.select(self.0.iter().map(|item| &item.tensor))?;
                for (item, _) in self.0.iter_mut().zip(&taken).filter(|(_, taken)| **taken) {
                    item.tensor = item.tensor.clone().cast(cast.to)?;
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
                let matcher = matching.compile()?;
                let matched = self.0.iter_mut().filter(|item| matcher.matches(item.tensor.name()));
                Ok(matched.map(|item| item.tensor.mark = Mark::Convention(*is)).count() > 0)
            }
            Rule::Tie { name, to } => Ok(self.tie(name, to)),
        }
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
                return Err(invalid!("another tensor takes its place in `{name}`").at_tensor(&other.tensor.name));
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
    let permuted = tensor.clone().permute(axes)?;
    if axes == [1, 0] {
        return Ok(Tensor { mark: Mark::Transposed, rotary: tracking::after_transposing(tensor), ..permuted });
    }
    Ok(Tensor { rotary: tracking::after_rearranging(tensor), ..permuted })
}

fn reshape(tensor: &Tensor, shape: &[isize]) -> Result<Tensor> {
    let reshaped = tensor.clone().reshape(resolve_shape(shape, tensor.element_count())?)?;
    Ok(Tensor { rotary: tracking::after_rearranging(tensor), ..reshaped })
}

fn slice(tensor: &Tensor, axis: usize, range: Range<usize>) -> Result<Tensor> {
    let sliced = tensor.slice(axis, range.clone())?;
    Ok(Tensor { rotary: tracking::after_slicing(tensor, axis, range), ..sliced })
}

fn join(parts: &[Tensor], axis: usize) -> Result<Tensor> {
    let mut joined = Tensor::join(parts, axis)?;
    if matches!(parts[0].mark, Mark::Saved(_)) && parts.iter().all(|part| part.mark == parts[0].mark) {
        joined.mark = parts[0].mark;
    }
    Ok(Tensor { rotary: tracking::after_joining(parts, axis), ..joined })
}
