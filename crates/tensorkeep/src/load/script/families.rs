//! One set of regexes for a change that repeats from layer to layer.

use alloc::{format, string::String, vec::Vec};
use core::hash::Hash;

use regex::Regex;
use tensorkeep_core::base::{IndexMap, Result, invalid, parse_index};

/// Tensors that become others: by their names, or by regexes for whole names and their replacements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Move<S> {
    pub(super) from: Vec<String>,
    pub(super) to: Vec<String>,
    /// Whatever else must be alike for two moves to share a rule.
    pub(super) setting: S,
}

/// Moves by regex that do just what `moves` do by name, among the names in `all`. Fails if it takes over `most`.
pub(super) fn families<'a, S: Clone + Hash + Eq>(
    moves: Vec<Move<S>>,
    all: impl Iterator<Item = &'a str> + Clone,
    most: usize,
) -> Result<Vec<Move<S>>> {
    let mut members_of: IndexMap<Move<S>, Vec<Move<S>>> = IndexMap::default();
    for one in moves {
        members_of.entry(one.as_regexes(&one.shared_indexes())).or_default().push(one);
    }
    let mut found = Vec::new();
    for (family, members) in members_of {
        let matches_only_members = |regex: &String| {
            Regex::new(regex)
                .is_ok_and(|regex| all.clone().filter(|name| regex.is_match(name)).count() == members.len())
        };
        if members.len() > 1 && family.from.iter().all(matches_only_members) {
            found.push(family);
        } else {
            found.extend(members.iter().map(|member| member.as_regexes(&[])));
        }
        if found.len() > most {
            return Err(invalid!("the names share no pattern"));
        }
    }
    Ok(found)
}

impl<S: Clone> Move<S> {
    /// The indexes that all its names have, in the same order.
    fn shared_indexes(&self) -> Vec<&str> {
        let mut shared: Vec<&str> = self.from[0].split('.').filter(|segment| parse_index(segment).is_some()).collect();
        for name in self.from.iter().chain(&self.to) {
            let mut rest = name.split('.');
            shared.retain(|index| {
                let mut ahead = rest.clone();
                let is_there = ahead.any(|segment| segment == *index);
                if is_there {
                    rest = ahead;
                }
                is_there
            });
        }
        shared
    }

    /// With a group for each of `indexes`.
    fn as_regexes(&self, indexes: &[&str]) -> Self {
        let regex =
            |name: &String| format!("^{}$", spell(name, indexes, regex::escape, |_| r"(\d+)".into()).join(r"\."));
        let literal = |segment: &str| segment.replace('$', "$$");
        let replacement = |name: &String| spell(name, indexes, literal, |group| format!("${group}")).join(".");
        Self {
            from: self.from.iter().map(regex).collect(),
            to: self.to.iter().map(replacement).collect(),
            setting: self.setting.clone(),
        }
    }
}

/// The segments of `name`: each of `indexes` in turn as `group` spells its number, and the others as `literal` does.
fn spell(
    name: &str,
    indexes: &[&str],
    literal: impl Fn(&str) -> String,
    group: impl Fn(usize) -> String,
) -> Vec<String> {
    let mut groups = 0;
    let spell_one = |segment| {
        if indexes.get(groups) != Some(&segment) {
            return literal(segment);
        }
        groups += 1;
        group(groups)
    };
    name.split('.').map(spell_one).collect()
}
