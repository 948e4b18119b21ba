//! The rules `stack` and `unstack`, between a list of layers and one layer whose tensors have one more axis.

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};
use core::mem;

use tensorkeep_core::{
    base::{IndexMap, Limits, Result, invalid, parse_index},
    tensor::{Layout, Tensor},
};

use super::{apply::Item, pattern::Matcher};

/// A name around the outermost list that `lists` matches: the list's path, and the rest with its leading dot.
fn around_list<'a>(name: &'a str, lists: &Matcher) -> Option<(&'a str, &'a str)> {
    let ends = name.match_indices('.').map(|(end, _)| end).chain([name.len()]);
    ends.map(|end| name.split_at(end)).find(|(list, _)| lists.matches(list))
}

/// The index with which `rest` starts, and what follows that.
fn take_index(rest: &str) -> Option<(u64, &str)> {
    let rest = rest.strip_prefix('.')?;
    let (index, tail) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
    Some((parse_index(index)?, tail))
}

/// Each stack takes the place of the first of its layers. Returns whether there was any.
pub(super) fn stack(items: &mut Vec<Item>, lists: &Matcher) -> Result<bool> {
    let mut stacks: IndexMap<String, (usize, BTreeMap<u64, Item>)> = IndexMap::default();
    for item in mem::take(items) {
        let place = around_list(item.tensor.name(), lists).and_then(|(list, rest)| Some((list, take_index(rest)?)));
        let Some((list, (index, tail))) = place else {
            items.push(item);
            continue;
        };
        let (_, layers) = stacks.entry(format!("{list}{tail}")).or_insert_with(|| {
            items.push(item.clone());
            (items.len() - 1, BTreeMap::new())
        });
        layers.insert(index, item);
    }
    for (name, (place, layers)) in &stacks {
        if let Some(absent) = (0..layers.len() as u64).find(|index| !layers.contains_key(index)) {
            return Err(invalid!("its list has no item {absent}").at_tensor(name));
        }
        let lifted = |item: &Item| item.tensor.clone().reshape([&[1], &item.tensor.shape[..]].concat().into());
        let tensor = Tensor::join(&layers.values().map(lifted).collect::<Result<Vec<_>>>()?, 0)?.named(name.as_str());
        let sources = layers.values().flat_map(|item| item.sources.iter().copied()).collect();
        items[*place] = Item { tensor, sources, reshaped: true, computed_as: items[*place].computed_as };
    }
    Ok(!stacks.is_empty())
}

/// A tensor that is in an item of its list already stays as it is. Returns whether there was any other.
pub(super) fn unstack(items: &mut Vec<Item>, lists: &Matcher) -> Result<bool> {
    let mut matched = false;
    for item in mem::take(items) {
        let whole = &item.tensor;
        let Some((list, tail)) = around_list(whole.name(), lists).filter(|(_, rest)| take_index(rest).is_none()) else {
            items.push(item);
            continue;
        };
        let count = whole.axis_len(0)?;
        if items.len().saturating_add(count) as u64 > Limits::default().tensors {
            return Err(
                invalid!("its {count} items would be more tensors than a checkpoint may have").at_tensor(whole.name())
            );
        }
        for index in 0..count {
            let layer = whole.slice(0, index..index + 1)?.reshape(whole.shape[1..].into())?;
            let tensor = Tensor { id: None, layout: Layout::default(), ..layer.named(format!("{list}.{index}{tail}")) };
            items.push(Item { tensor, sources: item.sources.clone(), reshaped: true, ..item });
        }
        matched = true;
    }
    Ok(matched)
}
