//! Taking names apart.

use alloc::{string::String, vec::Vec};

use crate::fold::{fold, parse_index};

/// Which numbers in a name count as the index of a repeated layer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Indexes {
    /// Those that end a segment too, as in `layer3` and `norm_2`.
    All,
    /// Whole segments.
    Segments,
    None,
}

/// A name's layer and its last segment.
pub(super) fn split_leaf(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

pub(super) fn join(layer: &str, leaf: &str) -> String {
    if layer.is_empty() { leaf.into() } else { [layer, leaf].join(".") }
}

/// A segment's stem and the number that ends it.
pub(super) fn numbered(segment: &str) -> Option<(&str, u64)> {
    let stem = segment.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, parse_index(&segment[stem.len()..])?))
}

/// The name with `*` for each index, and the indexes.
pub(super) fn template(name: &str, which: Indexes) -> (String, Vec<u64>) {
    let (mut template, mut indexes) = (String::with_capacity(name.len()), Vec::new());
    for (position, segment) in name.split('.').enumerate() {
        template.extend((position > 0).then_some('.'));
        match numbered(segment)
            .filter(|(stem, _)| which == Indexes::All || (which == Indexes::Segments && stem.is_empty()))
        {
            Some((stem, index)) => {
                template.extend([stem, "*"]);
                indexes.push(index);
            }
            None => template += segment,
        }
    }
    (template, indexes)
}

/// What a tensor is to its layer, whatever the framework calls it.
pub(super) fn role(leaf: &str) -> &str {
    match leaf {
        "gamma" | "alpha" | "kernel" | "scale" | "embedding" | "w" | "g" => "weight",
        "beta" | "b" => "bias",
        "moving_mean" | "mean" => "running_mean",
        "moving_variance" | "var" => "running_var",
        other => other,
    }
}

/// The words of a name in lower case, without its numbers: `h.0.LayerNorm` has `h`, `layer` and `norm`.
pub(super) fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = '.';
    for c in name.chars() {
        if c.is_alphabetic() {
            let continues = previous.is_alphabetic() && !(previous.is_lowercase() && c.is_uppercase());
            words.extend((!continues).then(String::new));
            words.last_mut().into_iter().for_each(|word| word.extend(c.to_lowercase()));
        }
        previous = c;
    }
    words
}

/// The words of two names for one thing, each once.
pub(super) fn vocabulary(name: &str, alias: &str) -> Vec<String> {
    let mut all = words(name);
    all.extend(words(alias));
    all.sort_unstable();
    all.dedup();
    all
}

/// How much two vocabularies have in common. A longer name is no worse for its other words.
pub(super) fn likeness(a: &[String], b: &[String]) -> usize {
    // Most words differ in their first letter, which a loop finds far sooner than a call to `memcmp`.
    let score = |x: &String, y: &String| {
        let one_begins_other = x.bytes().zip(y.bytes()).all(|(x, y)| x == y);
        if one_begins_other { 1 + 2 * usize::from(x.len() == y.len()) } else { 0 }
    };
    let one_way = |from: &[String], to: &[String]| {
        from.iter().map(|x| to.iter().map(|y| score(x, y)).max().unwrap_or(0)).sum::<usize>()
    };
    one_way(a, b).min(one_way(b, a))
}

/// The names with repeated layers folded.
pub(super) fn folded<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    fold(names.into_iter().map(|name| (name, ""))).into_iter().map(|line| line.text).collect()
}
