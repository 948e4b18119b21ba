//! Few and short regexes that turn each name into its goal.

use alloc::{borrow::Cow, format, string::String, vec::Vec};
use core::{mem, ops::Range};

use hashbrown::{HashMap, HashSet};
use regex::Regex;

use crate::{
    load::names::{is_index, is_tractable, numbered, stem, template},
    rules::Rules,
};

/// More rules than this are no help to a person.
const MOST_RULES: usize = 128;
/// Names for which no rule was found, before giving up on the rest.
const MOST_FAILURES: usize = 64;

/// Pairs of a segment of a name and the segment of its goal that ends in the same number.
type Echoes = Vec<(usize, usize)>;

/// Rules that take `names` towards `goals`, and the names that they give. Some may stay short of their goals.
///
/// A name without a goal may be changed on the way, to anything that is not a goal or `reserved`.
pub(super) fn rename(names: Vec<String>, goals: &[Option<&str>], reserved: &HashSet<&str>) -> (Rules, Vec<String>) {
    let mut search = Search {
        echoes: echoes(&names, goals),
        taken: names.iter().cloned().collect(),
        reserved: goals.iter().flatten().chain(reserved).copied().collect(),
        names,
        goals,
    };
    let mut rules = Rules::new();
    let (mut made, mut failures) = (0, 0);
    loop {
        let before = made;
        for (index, goal) in goals.iter().enumerate() {
            // A goal is taken by the name itself once it is there, or by one that has yet to move out of the way.
            let Some(goal) = goal.filter(|&goal| !search.taken.contains(goal)) else { continue };
            if made == MOST_RULES || failures == MOST_FAILURES {
                break;
            }
            if let Some((from, to)) = search.advance(index, goal) {
                rules = rules.rename(from, to);
                made += 1;
            } else {
                failures += 1;
            }
        }
        if made == before {
            return (rules, search.names);
        }
    }
}

struct Search<'a> {
    names: Vec<String>,
    goals: &'a [Option<&'a str>],
    /// The same as `names`.
    taken: HashSet<String>,
    reserved: HashSet<&'a str>,
    /// By the templates of a name and its goal.
    echoes: HashMap<(String, String), Echoes>,
}

impl Search<'_> {
    /// Finds and applies the most general rule that takes one name to its goal.
    fn advance(&mut self, index: usize, goal: &str) -> Option<(String, String)> {
        let name = &self.names[index];
        let echoes = self.echoes.get(&(template(name), template(goal)))?;
        let (rule, changes) = candidates(name, goal, echoes).into_iter().find_map(|(from, to)| {
            let changes = self.changes(&from, &to)?;
            changes.iter().any(|&(changed, _)| changed == index).then_some(((from, to), changes))
        })?;
        for (changed, new) in changes {
            self.taken.insert(new.clone());
            self.taken.remove(&mem::replace(&mut self.names[changed], new));
        }
        Some(rule)
    }

    /// The names that a rule changes, and to what, if it takes each straight to its goal and that is free.
    fn changes(&self, from: &str, to: &str) -> Option<Vec<(usize, String)>> {
        let regex = Regex::new(from).ok()?;
        let mut changes = Vec::new();
        for (index, name) in self.names.iter().enumerate() {
            let Cow::Owned(new) = regex.replace_all(name, to) else { continue };
            let is_allowed = self.goals[index].map_or(!self.reserved.contains(new.as_str()), |goal| goal == new);
            if !is_allowed || self.taken.contains(&new) {
                return None;
            }
            changes.push((index, new));
        }
        let distinct = changes.iter().map(|(_, new)| new).collect::<HashSet<_>>().len();
        (distinct == changes.len()).then_some(changes)
    }
}

/// For each family of names that move alike, the numbers that vary in it and that all its names keep.
fn echoes(names: &[String], goals: &[Option<&str>]) -> HashMap<(String, String), Echoes> {
    let numbers =
        |name: &str| -> Vec<Option<u64>> { name.split('.').map(|segment| Some(numbered(segment)?.1)).collect() };
    let mut families: HashMap<_, Vec<_>> = HashMap::new();
    for (name, goal) in names.iter().zip(goals) {
        if let Some(goal) = goal.filter(|&goal| goal != name && is_tractable(name) && is_tractable(goal)) {
            families.entry((template(name), template(goal))).or_default().push((numbers(name), numbers(goal)));
        }
    }
    let mut echoes = HashMap::new();
    for (templates, members) in families {
        let (first_old, first_new) = &members[0];
        let mut found = Echoes::new();
        for old_at in (0..first_old.len()).filter(|&at| members.iter().any(|(old, _)| old[at] != first_old[at])) {
            let is_kept_at =
                |&new_at: &usize| members.iter().all(|(old, new)| old[old_at].is_some() && old[old_at] == new[new_at]);
            found.extend((0..first_new.len()).filter(is_kept_at).map(|new_at| (old_at, new_at)));
        }
        echoes.insert(templates, found);
    }
    echoes
}

/// Rules for one name, from the most general, which has only the segments that differ, to the whole name.
fn candidates(name: &str, goal: &str, echoes: &[(usize, usize)]) -> Vec<(String, String)> {
    let (old, new): (Vec<_>, Vec<_>) = (name.split('.').collect(), goal.split('.').collect());
    let shortest = old.len().min(new.len());
    let same_end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count().min(shortest - 1);
    let same_start = old.iter().zip(&new).take_while(|(a, b)| a == b).count().min(shortest - same_end - 1);
    // A bare index means nothing without the name of its list.
    let only_indexes_differ = old[same_start..old.len() - same_end].iter().all(|segment| is_index(segment));
    let same_start = same_start.saturating_sub(only_indexes_differ.into());

    let mut rules = Vec::new();
    for echoes in [echoes, &[]] {
        for kept_end in (0..=same_end).rev() {
            for kept_start in (0..=same_start).rev() {
                let cut = |segments: &[&str]| kept_start..segments.len() - kept_end;
                let (from, to) = translate((&old, cut(&old)), (&new, cut(&new)), echoes);
                let (open, dot) = if kept_start == 0 { ("^", "") } else { (r"\.", ".") };
                let (close, end) = if kept_end == 0 { ("$", "") } else { (r"\.", ".") };
                let rule = (format!("{open}{from}{close}"), format!("{dot}{to}{end}"));
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
        }
    }
    rules
}

/// A regex for a range of the old segments, and the replacement for a range of the new. Echoes become groups.
fn translate(
    (old, old_range): (&[&str], Range<usize>),
    (new, new_range): (&[&str], Range<usize>),
    echoes: &[(usize, usize)],
) -> (String, String) {
    let literal = |text: &str| text.replace('$', "$$");
    let mut from: Vec<String> = old.iter().map(|segment| regex::escape(segment)).collect();
    let mut to: Vec<String> = new.iter().map(|segment| literal(segment)).collect();
    let (mut old_left, mut new_left) = (old_range.clone(), new_range.clone());
    let mut groups = 0;
    for &(old_at, new_at) in echoes {
        if old_left.contains(&old_at) && new_left.contains(&new_at) {
            groups += 1;
            from[old_at] = format!(r"{}(\d+)", regex::escape(stem(old[old_at])));
            to[new_at] = format!("{}${groups}", literal(stem(new[new_at])));
            (old_left.start, new_left.start) = (old_at + 1, new_at + 1);
        }
    }
    (from[old_range].join(r"\."), to[new_range].join("."))
}
