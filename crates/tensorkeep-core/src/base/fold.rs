//! Folding the names of repeated layers into one line.

use alloc::{
    collections::BTreeSet,
    format,
    string::{String, ToString},
    vec::Vec,
};

use hashbrown::HashMap;

/// Runs of indexes that a folded name shows before it gives up and shows its ends.
const MOST_RUNS: usize = 4;

/// Lines that differ only in their indexes, such as `h.{0..11}.weight`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Folded {
    /// The line, with a range wherever the indexes differ.
    pub text: String,
    /// Where the first of them stood in the input.
    pub first: usize,
    /// How many lines it stands for.
    pub count: usize,
}

/// Groups `(name, detail)` pairs that are the same but for the numbers between dots in their names.
///
/// ```
/// let lines = tensorkeep::text::fold([("h.0.bias", ": F32"), ("h.1.bias", ": F32")]);
/// assert_eq!(lines[0].text, "h.{0..1}.bias: F32");
/// ```
pub fn fold(lines: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Vec<Folded> {
    struct Group {
        first: usize,
        count: usize,
        indexes: Vec<BTreeSet<u64>>,
    }
    let mut groups = HashMap::new();
    for (position, (name, detail)) in lines.into_iter().enumerate() {
        let parts = || name.as_ref().split_inclusive(['.', ' ']);
        let template: Vec<_> =
            parts().map(|part| String::from(split_index(part).map_or(part, |(_, end)| end))).collect();
        let holes: Vec<_> = parts().map(|part| split_index(part).is_some()).collect();
        let key = (template, holes, String::from(detail.as_ref()));
        let group = groups.entry(key).or_insert(Group { first: position, count: 0, indexes: Vec::new() });
        group.count += 1;
        for (hole, (index, _)) in parts().filter_map(split_index).enumerate() {
            group.indexes.resize_with(group.indexes.len().max(hole + 1), BTreeSet::new);
            group.indexes[hole].insert(index);
        }
    }
    let groups = groups.into_iter().map(|((template, holes, detail), group)| {
        let mut indexes = group.indexes.iter().map(ranges);
        let parts = template
            .iter()
            .zip(holes)
            .map(|(text, hole)| hole.then(|| indexes.next()).flatten().unwrap_or_default() + text);
        Folded { text: parts.collect::<String>() + &detail, first: group.first, count: group.count }
    });
    let mut folded: Vec<_> = groups.collect();
    folded.sort_unstable_by_key(|group| group.first);
    folded
}

/// A part of a name as an index, if it is one that prints back the same.
pub fn parse_index(part: &str) -> Option<u64> {
    let is_plain = part.bytes().all(|c| c.is_ascii_digit()) && (part == "0" || !part.starts_with('0'));
    part.parse().ok().filter(|_| is_plain)
}

/// The index in a part, and the separator after it.
fn split_index(part: &str) -> Option<(u64, &str)> {
    let (digits, end) = part.split_at(part.trim_end_matches(['.', ' ']).len());
    Some((parse_index(digits)?, end))
}

fn ranges(indexes: &BTreeSet<u64>) -> String {
    let indexes: Vec<_> = indexes.iter().copied().collect();
    let run = |run: &[u64]| match run {
        [first, .., last] => format!("{first}..{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = indexes.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    match &runs[..] {
        [only] if indexes.len() == 1 => only.clone(),
        [first, second, .., last] if runs.len() > MOST_RUNS => format!("{{{first},{second},…,{last}}}"),
        _ => format!("{{{}}}", runs.join(",")),
    }
}
