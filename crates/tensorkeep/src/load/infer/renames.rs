//! The fewest regexes that turn each name into its goal, and touch no other.

use alloc::{borrow::Cow, format, string::String, vec::Vec};

use hashbrown::HashSet;
use regex::Regex;

use super::names::numbered;
use crate::rules::Rules;

/// More rules than this are no help to a person.
const MOST_RULES: usize = 64;
/// Names for which no rule was found, before giving up on the rest.
const MOST_FAILURES: usize = 256;

/// Adds rules that take `names` to `goals`, and updates the names. Some may stay short of their goals.
pub(crate) fn rename(mut rules: Rules, names: &mut [String], goals: &[String]) -> Rules {
    let (mut made, mut failures) = (0, 0);
    loop {
        let before = made;
        // A name may have to wait until another has moved out of its way.
        for index in 0..names.len() {
            if names[index] == goals[index] || made == MOST_RULES || failures == MOST_FAILURES {
                continue;
            }
            let found = candidates(&names[index], &goals[index]).into_iter().find_map(|(from, to)| {
                let changes = try_rule(&from, &to, names, goals).filter(|changes| changes.contains(&index))?;
                Some((from, to, changes))
            });
            match found {
                Some((from, to, changes)) => {
                    changes.into_iter().for_each(|changed| names[changed].clone_from(&goals[changed]));
                    (rules, made) = (rules.rename(from, to), made + 1);
                }
                None => failures += 1,
            }
        }
        if made == before {
            return rules;
        }
    }
}

/// The names that the rule changes, if it takes each straight to a goal that no name has now.
fn try_rule(from: &str, to: &str, names: &[String], goals: &[String]) -> Option<Vec<usize>> {
    let regex = Regex::new(from).ok()?;
    let mut changes = Vec::new();
    for (index, name) in names.iter().enumerate() {
        if let Cow::Owned(renamed) = regex.replace_all(name, to) {
            (renamed == goals[index]).then_some(())?;
            changes.extend((renamed != *name).then_some(index));
        }
    }
    let moving: HashSet<&str> = changes.iter().map(|&index| goals[index].as_str()).collect();
    (!names.iter().any(|name| moving.contains(name.as_str()))).then_some(changes)
}

/// Rules for one pair, from the most general, which names only the segments that differ, to the whole name.
pub(super) fn candidates(name: &str, goal: &str) -> Vec<(String, String)> {
    let (old, new): (Vec<_>, Vec<_>) = (name.split('.').collect(), goal.split('.').collect());
    let shortest = old.len().min(new.len());
    let same_end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count().min(shortest - 1);
    let same_start = old.iter().zip(&new).take_while(|(a, b)| a == b).count().min(shortest - same_end - 1);
    // A bare index means nothing without the name of its list.
    let is_index = old[same_start..old.len() - same_end]
        .iter()
        .all(|segment| numbered(segment).is_some_and(|(stem, _)| stem.is_empty()));
    let same_start = same_start.saturating_sub(is_index.into());

    let mut rules = Vec::new();
    for general in [true, false] {
        for kept_end in (0..=same_end).rev() {
            for kept_start in (0..=same_start).rev() {
                let (from, to) =
                    translate(&old[kept_start..old.len() - kept_end], &new[kept_start..new.len() - kept_end], general);
                let (open, dot) = if kept_start == 0 { ("^", "") } else { (r"\.", ".") };
                let (close, end) = if kept_end == 0 { ("$", "") } else { (r"\.", ".") };
                rules.push((format!("{open}{from}{close}"), format!("{dot}{to}{end}")));
            }
        }
    }
    rules.dedup();
    rules
}

/// A regex for the old segments and their replacement. If `general`, the numbers that both have become groups.
fn translate(old: &[&str], new: &[&str], general: bool) -> (String, String) {
    let mut to: Vec<String> = new.iter().map(|segment| segment.replace('$', "$$")).collect();
    let (mut next, mut groups) = (0, 0);
    let mut part = |segment: &&str| {
        let (stem, number) = numbered(segment).filter(|_| general)?;
        next += new[next..].iter().position(|segment| numbered(segment).is_some_and(|(_, other)| other == number))? + 1;
        groups += 1;
        to[next - 1] = format!("{}${groups}", numbered(new[next - 1])?.0.replace('$', "$$"));
        Some(format!(r"{}(\d+)", regex::escape(stem)))
    };
    let from: Vec<_> = old.iter().map(|segment| part(segment).unwrap_or_else(|| regex::escape(segment))).collect();
    (from.join(r"\."), to.join("."))
}

/// A regex for names that start with `path` in any layer, and the replacement that keeps that start.
pub(super) fn anchored(path: &str) -> (String, String) {
    let segments: Vec<_> = path.split('.').collect();
    let (from, to) = translate(&segments, &segments, true);
    (format!("^{from}"), to)
}
