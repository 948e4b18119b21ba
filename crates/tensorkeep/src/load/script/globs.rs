//! The few patterns that match some names and none of the others.

use alloc::{
    collections::BTreeSet,
    format,
    string::{String, ToString},
    vec,
    vec::Vec,
};
use core::cmp::Reverse;

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::base::{IndexMap, parse_index};

use crate::{
    load::names::{is_index, is_tractable},
    rules::Pattern,
};

/// Trying a `*` for a set of indexes takes a pass over all names, so it is tried only this often.
const MOST_TRIES: usize = 32;

/// What a name has at one end, or else all of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum End<'a> {
    First(&'a str),
    Last(&'a str),
    Whole(&'a str),
}

/// Patterns that match each name in `chosen` once, and no other name in `all`.
pub(crate) fn cover<'a>(chosen: &[&'a str], all: impl Iterator<Item = &'a str>) -> Vec<Pattern> {
    if chosen.is_empty() {
        return Vec::new();
    }
    let is_plain = |name: &&str| is_tractable(name) && !name.contains(['*', '?', '{', '}']);
    let (plain, odd): (Vec<&str>, Vec<&str>) = chosen.iter().copied().partition(is_plain);
    let inside: HashSet<&str> = plain.iter().copied().collect();
    let others: Vec<&str> = all.filter(|name| !inside.contains(name)).collect();

    let globs: Vec<String> = free_ends(&plain, &others).into_iter().map(End::glob).collect();
    let mut tries = 0;
    let mut patterns = Vec::new();
    for grid in grids(&globs) {
        let mut is_starred = vec![false; grid.sets.len()];
        for hole in 0..grid.sets.len() {
            if grid.sets[hole].len() > 1 && tries < MOST_TRIES {
                tries += 1;
                is_starred[hole] = true;
                is_starred[hole] = match_alike(&grid.glob(&is_starred), &grid.glob(&[]), plain.iter().chain(&others));
            }
        }
        patterns.push(Pattern::glob(grid.glob(&is_starred)));
    }
    patterns.extend(odd.into_iter().map(Pattern::exact));
    patterns
}

/// Ends that none of `others` has, and of which each of `names` has one.
fn free_ends<'a>(names: &[&'a str], others: &[&'a str]) -> Vec<End<'a>> {
    let mut holders: HashMap<End<'a>, Vec<&'a str>> = HashMap::new();
    for &name in names {
        for end in ends(name) {
            holders.entry(end).or_default().push(name);
        }
    }
    for end in others.iter().flat_map(|name| ends(name)) {
        holders.remove(&end);
    }

    let mut picked = Vec::new();
    for &name in names {
        let free = ends(name).filter_map(|end| Some((end, holders.get(&end)?.len())));
        // A name that is covered has no end left.
        let Some((widest, _)) = free.min_by_key(|&(_, count)| Reverse(count)) else { continue };
        picked.push(widest);
        for covered in holders.remove(&widest).unwrap_or_default() {
            for end in ends(covered) {
                holders.remove(&end);
            }
        }
    }
    picked
}

/// The ends of a name, from the shortest.
fn ends(name: &str) -> impl Iterator<Item = End<'_>> {
    /// Far more than a real name has.
    const MOST_DOTS: usize = 32;
    let dots = name.match_indices('.').zip(name.rmatch_indices('.')).take(MOST_DOTS);
    let both = dots.flat_map(move |((first, _), (last, _))| [End::First(&name[..first]), End::Last(&name[last + 1..])]);
    // An index means nothing without the name of its list.
    let is_readable = |end: &End<'_>| !matches!(end, End::Last(text) if text.split('.').next().is_some_and(is_index));
    both.filter(is_readable).chain([End::Whole(name)])
}

impl End<'_> {
    fn glob(self) -> String {
        match self {
            Self::First(text) => format!("{text}.*"),
            Self::Last(text) => format!("*.{text}"),
            Self::Whole(text) => text.into(),
        }
    }
}

/// Globs that differ only in their indexes, and have every combination of those.
struct Grid<'a> {
    /// `None` stands for an index.
    segments: Vec<Option<&'a str>>,
    sets: Vec<BTreeSet<u64>>,
}

fn grids(globs: &[String]) -> Vec<Grid<'_>> {
    let mut families: IndexMap<Vec<Option<&str>>, Vec<Vec<u64>>> = IndexMap::default();
    for glob in globs {
        let segments = glob.split('.').map(|segment| Some(segment).filter(|segment| !is_index(segment))).collect();
        families.entry(segments).or_default().push(glob.split('.').filter_map(parse_index).collect());
    }
    let mut grids = Vec::new();
    for (segments, mut rows) in families {
        rows.sort_unstable();
        grids.extend(products(&rows, 0).into_iter().map(|sets| Grid { segments: segments.clone(), sets }));
    }
    grids
}

/// Divides sorted rows of indexes into products of sets. The rows agree in their first `fixed` columns.
fn products(rows: &[Vec<u64>], fixed: usize) -> Vec<Vec<BTreeSet<u64>>> {
    let set = |column: usize| rows.iter().map(|row| row[column]).collect();
    let sets: Vec<BTreeSet<u64>> = (0..rows[0].len()).map(set).collect();
    if sets.iter().try_fold(1usize, |product, set| product.checked_mul(set.len())) == Some(rows.len()) {
        return vec![sets];
    }
    rows.chunk_by(|a, b| a[fixed] == b[fixed]).flat_map(|chunk| products(chunk, fixed + 1)).collect()
}

impl Grid<'_> {
    /// One glob for all, with `*` for the sets that `is_starred` marks.
    fn glob(&self, is_starred: &[bool]) -> String {
        let mut spelled = self.sets.iter().enumerate().map(|(hole, set)| {
            let indexes: Vec<String> = set.iter().map(ToString::to_string).collect();
            match &indexes[..] {
                _ if is_starred.get(hole) == Some(&true) => "*".into(),
                [only] => only.clone(),
                _ => format!("{{{}}}", indexes.join(",")),
            }
        });
        let spell = |segment: &Option<&str>| segment.map(String::from).or_else(|| spelled.next());
        self.segments.iter().filter_map(spell).collect::<Vec<_>>().join(".")
    }
}

/// A `*` can span dots, so only trying it tells whether it matches more than the glob that it shortens.
fn match_alike<'a>(wide: &str, narrow: &str, mut names: impl Iterator<Item = &'a &'a str>) -> bool {
    let (Ok(wide), Ok(narrow)) = (Pattern::glob(wide).compile(), Pattern::glob(narrow).compile()) else { return false };
    names.all(|name| !wide.matches(name) || narrow.matches(name))
}
