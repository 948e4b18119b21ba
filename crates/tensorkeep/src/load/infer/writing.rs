//! The rules for links.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{base::Result, tensor::Tensor};

use super::{links::Link, meaning::vocabulary::standard_leaf, sides::Sides, wanted::Wanted};
use crate::{
    load::{
        names::{join, leaf, parent, split_leaf},
        script::{Fusion, Script},
    },
    rules::{Pattern, Rules},
};

/// Gives the sources of `links` their wanted names, splitting and joining where it must.
///
/// Tensors that are `loose` may be renamed along with their neighbours, and all others keep their names.
pub(super) fn place(script: &mut Script, links: &[Link], loose: &HashSet<&str>, sides: &Sides<'_>) -> Result<()> {
    let goals = reshape(script, links, |source| sides.sources[source].name(), sides)?;
    rename(script, &goals, loose, sides)
}

/// What an answer does to the rows of the tensors that it places.
#[derive(Clone, Copy)]
pub(super) enum Rows {
    AsTheyAre,
    /// The two halves change places.
    Swapped,
    /// The checkpoint keeps the rows of each key head together with those of its queries and values.
    GroupedInSource(Groups),
    /// The model does.
    GroupedInModel(Groups),
}

#[derive(Clone, Copy)]
pub(super) struct Groups {
    pub(super) count: usize,
    /// How many rows all the queries have, the keys, and the values.
    pub(super) rows: [usize; 3],
}

/// The rules that place `links` in the given checkpoint, and leave the rest for inference.
pub(super) fn answer(links: &[Link], rows: Rows, sides: &Sides<'_>) -> Result<Rules> {
    let mut script = Script::short(sides.given.clone());
    let wholes: Vec<&str> = links.iter().map(|link| sides.given_name(link.sources[0])).collect();
    match rows {
        Rows::Swapped => swap_halves(&mut script, &wholes)?,
        Rows::GroupedInSource(groups) => regroup(&mut script, &wholes, groups.rows, [groups.count, 1])?,
        Rows::AsTheyAre | Rows::GroupedInModel(_) => {}
    }
    let mut goals = reshape(&mut script, links, |source| sides.given_name(source), sides)?;
    // A tensor that has one of the wanted names steps aside within its block.
    let in_the_way = goals.values().filter(|&goal| script.checkpoint.contains(goal) && !goals.contains_key(goal));
    let aside: Vec<_> = in_the_way.map(|name| (name.clone(), format!("{}_old.{}", parent(name), leaf(name)))).collect();
    goals.extend(aside);
    rename(&mut script, &goals, &HashSet::new(), sides)?;
    if let Rows::GroupedInModel(groups) = rows {
        let wholes: Vec<&str> = links.iter().map(|link| sides.wanted[link.wanted[0]].name).collect();
        regroup(&mut script, &wholes, groups.rows, [1, groups.count])?;
    }
    Ok(script.rules)
}

/// Cuts each tensor along an axis, into parts of the lengths that `lengths` gives for that axis. Returns the cuts.
fn cut(script: &mut Script, names: &[&str], axis: usize, lengths: impl Fn(usize) -> Vec<usize>) -> Result<Vec<Fusion>> {
    let mut fusions = Vec::new();
    for &whole in names {
        let lengths = lengths(script.checkpoint.tensor(whole)?.axis_len(axis)?).into_iter().zip('a'..);
        let parts = lengths.map(|(length, letter)| (script.free_name(&format!("{whole}_{letter}")), length));
        fusions.push(Fusion { whole: whole.into(), axis, parts: parts.collect() });
    }
    script.split(fusions.clone())?;
    Ok(fusions)
}

fn swap_halves(script: &mut Script, names: &[&str]) -> Result<()> {
    let mut halves = cut(script, names, 0, |rows| vec![rows / 2; 2])?;
    halves.iter_mut().for_each(|fusion| fusion.parts.reverse());
    script.join(halves)
}

/// Turns each tensor from `from` groups of query, key and value rows into `to` such groups. One of the two is 1.
fn regroup(script: &mut Script, names: &[&str], rows: [usize; 3], [from, to]: [usize; 2]) -> Result<()> {
    let before = script.checkpoint.clone();
    let tensors: Vec<&Tensor> = names.iter().map(|name| before.tensor(name)).collect::<Result<_>>()?;
    let reshape = |script: &mut Script, shapes: Vec<(&str, Vec<usize>)>| {
        script.reshape(shapes.iter().map(|(name, shape)| (name, &shape[..])))
    };
    if rows == [rows[0]; 3] {
        let [outer, inner] = if to == 1 { [from, 3] } else { [3, to] };
        let grid = |tensor: &Tensor| vec![outer, inner, tensor.element_count() / outer / inner];
        reshape(script, tensors.iter().map(|tensor| (tensor.name(), grid(tensor))).collect())?;
        script.permute(names.iter().map(|name| (name, vec![1, 0, 2])))?;
    } else {
        let all: usize = rows.iter().sum();
        let grid =
            |tensor: &Tensor, groups: usize, rows: usize| vec![groups, rows / groups, tensor.element_count() / all];
        reshape(script, tensors.iter().map(|tensor| (tensor.name(), grid(tensor, from, all))).collect())?;
        let fusions = cut(script, names, 1, |_| rows.map(|rows| rows / from).into())?;
        let mut shapes = Vec::new();
        for (fusion, tensor) in fusions.iter().zip(&tensors) {
            shapes
                .extend(fusion.parts.iter().zip(rows).map(|((part, _), rows)| (part.as_str(), grid(tensor, to, rows))));
        }
        reshape(script, shapes)?;
        script.join(fusions)?;
    }
    script.reshape(tensors.iter().map(|tensor| (tensor.name(), &*tensor.shape)))
}

/// Splits and joins, and gives the wanted name for the name that each linked tensor then has.
fn reshape<'a>(
    script: &mut Script,
    links: &[Link],
    name_of: impl Fn(usize) -> &'a str,
    sides: &Sides<'a>,
) -> Result<HashMap<String, String>> {
    let mut goals = HashMap::new();
    let (mut splits, mut joins) = (Vec::new(), Vec::new());
    for link in links {
        if link.is_plain() {
            goals.insert(name_of(link.sources[0]).into(), sides.wanted[link.wanted[0]].name.into());
            continue;
        }
        let Some(axis) = link.axis(sides, link.is_turned) else { continue };
        let mut new_name = |wanted: usize| {
            let name = script.free_name(sides.wanted[wanted].name);
            goals.insert(name.clone(), sides.wanted[wanted].name.into());
            name
        };
        if let [whole] = link.sources[..] {
            let wanted_axis = if link.is_turned { 1 - axis } else { axis };
            let parts = link.wanted.iter().map(|&part| (new_name(part), sides.wanted[part].shape[wanted_axis]));
            splits.push(Fusion { whole: name_of(whole).into(), axis, parts: parts.collect() });
        } else {
            let parts = link.sources.iter().map(|&part| (name_of(part).into(), sides.sources[part].shape[axis]));
            joins.push(Fusion { whole: new_name(link.wanted[0]), axis, parts: parts.collect() });
        }
    }
    script.split(splits)?;
    script.join(joins)?;
    Ok(goals)
}

/// Renames the layers first and then their leaves, so that one rule can take a whole layer, and one every `gamma`.
fn rename(
    script: &mut Script,
    goals: &HashMap<String, String>,
    loose: &HashSet<&str>,
    sides: &Sides<'_>,
) -> Result<()> {
    let before = script.checkpoint.clone();
    let names: Vec<&str> = before.tensors().iter().map(Tensor::name).collect();
    let goal_of = |&name: &&'_ str| goals.get(name).map(String::as_str);
    let mut finals: Vec<Option<&str>> = names.iter().map(goal_of).collect();
    for (goal, &name) in finals.iter_mut().zip(&names) {
        if goal.is_none() && !loose.contains(name) {
            *goal = Some(name);
        }
    }

    let with_own_leaf = |(&name, goal): (&&str, &Option<&str>)| match goal.map(split_leaf) {
        Some((layer, new)) if standard_leaf(new).is_some() && standard_leaf(leaf(name)).is_some() => {
            join(layer, leaf(name))
        }
        _ => goal.unwrap_or(name).into(),
    };
    let halfway: Vec<String> = names.iter().zip(&finals).map(with_own_leaf).collect();
    let reserved: HashSet<&str> =
        sides.target.slots.iter().flat_map(|slot| slot.names()).map(|(name, _)| name).collect();
    if halfway.iter().collect::<HashSet<_>>().len() == halfway.len() {
        let goals: Vec<Option<&str>> =
            halfway.iter().zip(&finals).map(|(name, goal)| goal.and(Some(name.as_str()))).collect();
        script.rename_in_order(&goals, &reserved)?;
    }
    script.rename_in_order(&finals, &reserved)
}

/// Gives a parameter the tensor of its twin, turned if its shape asks for that.
pub(super) fn tie(script: &mut Script, tied: &Wanted<'_>, twin: &Wanted<'_>) -> Result<()> {
    script.push(Rules::new().tie(tied.name, twin.name))?;
    let is_turned = script.checkpoint.get(tied.name).is_some_and(|tensor| *tensor.shape != *tied.shape);
    if is_turned && tied.needs_turning_by_rule() {
        script.push(Rules::new().transpose(Pattern::exact(tied.name)))?;
    }
    Ok(())
}
