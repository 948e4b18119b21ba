//! Taking names apart.

use alloc::{string::String, vec::Vec};

use crate::base::{fold, parse_index};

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

/// The first eight bytes of a word, as a number, since every name is compared with each of its rivals.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Word {
    letters: u64,
    mask: u64,
}

/// The words of two names for one thing, each once.
pub(super) fn vocabulary(name: &str, alias: &str) -> Vec<Word> {
    let pack = |bytes: &mut dyn Iterator<Item = u8>| {
        bytes.take(8).zip(0..).map(|(byte, place)| u64::from(byte) << (8 * place)).sum()
    };
    let word = |word: String| Word { letters: pack(&mut word.bytes()), mask: pack(&mut word.bytes().map(|_| u8::MAX)) };
    let mut all: Vec<_> = words(name).into_iter().chain(words(alias)).map(word).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// How much two vocabularies have in common. A longer name is no worse for its other words.
pub(super) fn likeness(a: &[Word], b: &[Word]) -> usize {
    let one_begins_other = |x: &Word, y: &Word| (x.letters ^ y.letters) & x.mask & y.mask == 0;
    let score = |x: &Word, y: &Word| 2 * usize::from(x.letters == y.letters) + usize::from(one_begins_other(x, y));
    let one_way = |from: &[Word], to: &[Word]| {
        from.iter().map(|x| to.iter().map(|y| score(x, y)).max().unwrap_or(0)).sum::<usize>()
    };
    one_way(a, b).min(one_way(b, a))
}

/// The names with repeated layers folded.
pub(super) fn folded<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    fold(names.into_iter().map(|name| (name, ""))).into_iter().map(|line| line.text).collect()
}
