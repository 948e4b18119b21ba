//! Taking names apart at their dots and numbers.

use alloc::{string::String, vec::Vec};

use tensorkeep_core::base::{fold, parse_index};

/// Real names have a dozen segments and a hundred bytes. Far longer ones only match as they stand.
const MOST_SEGMENTS: usize = 32;
const MOST_BYTES: usize = 1024;

/// Whether inference looks into a name. The bound keeps the work for each name constant.
pub fn is_tractable(name: &str) -> bool {
    name.len() <= MOST_BYTES && name.split('.').count() <= MOST_SEGMENTS
}

/// A name's parent and its last segment.
pub fn split_leaf(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

pub fn parent(name: &str) -> &str {
    split_leaf(name).0
}

pub fn leaf(name: &str) -> &str {
    split_leaf(name).1
}

/// The last two segments of a path, or all of a shorter one.
pub fn last_two(path: &str) -> &str {
    path.rmatch_indices('.').nth(1).map_or(path, |(dot, _)| &path[dot + 1..])
}

pub fn join(parent: &str, leaf: &str) -> String {
    if parent.is_empty() { leaf.into() } else { [parent, leaf].join(".") }
}

/// The paths above a name, from its parent to the root, which is empty.
pub fn ancestors(name: &str) -> impl Iterator<Item = &str> {
    name.rmatch_indices('.').map(|(dot, _)| &name[..dot]).chain([""])
}

/// The paths that lead to a name, from its first segment to the name itself.
pub fn descent(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(dot, _)| &name[..dot]).chain([name])
}

/// A segment or path without the number that ends it, and that number: `norm_2` is `norm_` and 2.
pub fn numbered(text: &str) -> Option<(&str, u64)> {
    let stem = text.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, parse_index(&text[stem.len()..])?))
}

/// A segment without the number that ends it, if one does.
pub fn stem(segment: &str) -> &str {
    numbered(segment).map_or(segment, |(stem, _)| stem)
}

/// Whether a segment is a number alone.
pub fn is_index(segment: &str) -> bool {
    parse_index(segment).is_some()
}

/// The name with `*` for each number that ends a segment: `layer*.*.conv*`.
pub fn template(name: &str) -> String {
    let mut template = String::with_capacity(name.len());
    for (position, segment) in name.split('.').enumerate() {
        if position > 0 {
            template.push('.');
        }
        match numbered(segment) {
            Some((stem, _)) => template.extend([stem, "*"]),
            None => template += segment,
        }
    }
    template
}

/// The layer and the older leaf of a tensor that PyTorch's newer weight normalization keeps under a longer name.
pub fn as_weight_norm_part(name: &str) -> Option<(&str, &'static str)> {
    let part = |(end, leaf): (&str, &'static str)| Some((name.strip_suffix(end)?, leaf));
    [(".parametrizations.weight.original0", "weight_g"), (".parametrizations.weight.original1", "weight_v")]
        .into_iter()
        .find_map(part)
}

/// The names with repeated layers folded.
pub fn folded<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    fold(names.into_iter().map(|name| (name, ""))).into_iter().map(|line| line.text).collect()
}

/// The numbers that end a name's segments.
pub fn numbers(name: &str) -> impl Iterator<Item = u64> {
    name.split('.').filter_map(numbered).map(|(_, number)| number)
}
