//! The few patterns that match some names and none of the others.

use alloc::{format, string::String, vec::Vec};

use core::cmp::Reverse;

use hashbrown::{HashMap, HashSet};

use super::names::{Indexes, template};
use crate::rules::Pattern;

/// Patterns that match every name in `chosen`, and no other name in `all`.
pub(crate) fn cover<'a>(chosen: &[&str], all: impl Iterator<Item = &'a str>) -> Vec<Pattern> {
    let inside: HashSet<&str> = chosen.iter().copied().collect();
    let others: Vec<&str> = all.filter(|name| !inside.contains(name)).collect();
    let taken: HashSet<String> = others.iter().flat_map(|name| ends(name)).collect();

    let mut reach: HashMap<String, usize> = HashMap::new();
    chosen.iter().flat_map(|name| ends(name)).for_each(|glob| *reach.entry(glob).or_default() += 1);

    let (mut patterns, mut done, mut tried) = (Vec::new(), HashSet::new(), HashSet::new());
    for name in chosen {
        let is_plain = !name.contains(['*', '?', '{', '}']);
        let (ends, layers) = (ends(name), template(name, Indexes::Segments).0);
        if is_plain && ends.iter().chain([&layers]).any(|glob| done.contains(glob)) {
            continue;
        }
        // A `*` in the middle can span dots, so only trying it tells what else it matches.
        let is_safe = |glob: &String| {
            *name == glob
                || Pattern::glob(glob).compile().is_ok_and(|glob| !others.iter().any(|other| glob.matches(other)))
        };
        let free = ends.into_iter().filter(|glob| !taken.contains(glob)).min_by_key(|glob| Reverse(reach[glob]));
        let glob = free
            .or_else(|| Some(layers).filter(|glob| tried.insert(glob.clone()) && is_safe(glob)))
            .filter(|_| is_plain);
        patterns.push(glob.clone().map_or_else(|| Pattern::exact(*name), Pattern::glob));
        done.extend(glob);
    }
    patterns
}

/// The globs that match a name by how it ends or starts, the most general first. None is tied to one layer.
fn ends(name: &str) -> Vec<String> {
    let dots: Vec<usize> = name.match_indices('.').map(|(at, _)| at).collect();
    let is_general = |part: &str| template(part, Indexes::Segments).1.is_empty();
    let both = |(&first, &last): (&usize, &usize)| {
        [
            is_general(&name[..first]).then(|| format!("{}.*", &name[..first])),
            is_general(&name[last + 1..]).then(|| format!("*{}", &name[last..])),
        ]
    };
    dots.iter().zip(dots.iter().rev()).flat_map(both).flatten().collect()
}
