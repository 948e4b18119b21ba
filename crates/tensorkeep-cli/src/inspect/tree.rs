//! Tensors as a tree of their dotted names, with runs of like layers folded into one.

use std::{collections::HashMap, hash::RandomState};

use indexmap::IndexMap;
use tensorkeep::text::Escaped;

use super::measure::Row;

/// A name's further parts stay together, so that no name can deepen the recursion.
const DEEPEST: usize = 32;

pub(super) struct Line<'a> {
    /// What is drawn before the label.
    pub(super) branches: String,
    /// What is drawn before anything below the label.
    pub(super) indent: String,
    pub(super) label: String,
    pub(super) row: Option<&'a Row<'a>>,
}

pub(super) fn lines<'a>(rows: &'a [Row<'a>]) -> Vec<Line<'a>> {
    let mut root = Node::default();
    for row in rows {
        row.tensor.name().splitn(DEEPEST, '.').fold(&mut root, Node::child).row = Some(row);
    }
    root.sort_layers();
    let mut lines = Vec::new();
    root.add_children(None, &mut lines);
    lines
}

#[derive(Default)]
struct Node<'a> {
    key: &'a str,
    row: Option<&'a Row<'a>>,
    children: IndexMap<&'a str, Node<'a>, RandomState>,
}

/// Numbered siblings that follow each other and look alike.
#[derive(Clone, Copy)]
struct Run<'n, 'a> {
    first: &'n Node<'a>,
    len: u64,
}

impl<'a> Node<'a> {
    fn child(&mut self, key: &'a str) -> &mut Self {
        self.children.entry(key).or_insert_with(|| Self { key, ..Self::default() })
    }

    /// The key as a stem and a number, as in `11` or `layer3`.
    fn numbered(&self) -> Option<(&'a str, u64)> {
        let stem = self.key.trim_end_matches(|c: char| c.is_ascii_digit());
        Some((stem, self.key[stem.len()..].parse().ok()?))
    }

    /// Gathers the layers of each stem, in order, where the first of them stands. A file that is sorted by name has
    /// layer 10 before layer 2.
    fn sort_layers(&mut self) {
        let mut first_places = HashMap::new();
        let mut places = HashMap::new();
        for (place, child) in self.children.values().enumerate() {
            let place = match child.numbered() {
                Some((stem, number)) => (*first_places.entry(stem).or_insert(place), number),
                None => (place, 0),
            };
            places.insert(child.key, place);
        }
        self.children.sort_by_cached_key(|key, _| places[key]);
        self.children.values_mut().for_each(Self::sort_layers);
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        let (Some((stem, number)), Some((next_stem, next_number))) = (self.numbered(), next.numbered()) else {
            return false;
        };
        stem == next_stem && number.checked_add(1) == Some(next_number) && self.looks_like(next)
    }

    /// The order of their children doesn't count.
    fn looks_like(&self, other: &Self) -> bool {
        let shown = |node: &Self| {
            node.row.map(|row| (row.tensor.dtype(), row.tensor.shape(), row.tensor.has_data(), row.notes()))
        };
        let has_match = |child: &Self| other.children.get(child.key).is_some_and(|theirs| child.looks_like(theirs));
        shown(self) == shown(other)
            && self.children.len() == other.children.len()
            && self.children.values().all(has_match)
    }

    fn runs(&self) -> Vec<Run<'_, 'a>> {
        let children: Vec<_> = self.children.values().collect();
        let runs = children.chunk_by(|child, next| child.is_followed_by(next));
        runs.map(|run| Run { first: run[0], len: run.len() as u64 }).collect()
    }

    /// `indent` is `None` at the top, where there are no branches to draw.
    fn add_children(&self, indent: Option<&str>, lines: &mut Vec<Line<'a>>) {
        let runs = self.runs();
        for (index, run) in runs.iter().enumerate() {
            let (branch, below) = match indent {
                None => ("", ""),
                Some(_) if index + 1 == runs.len() => ("└─ ", "   "),
                Some(_) => ("├─ ", "│  "),
            };
            // A chain of only children shares one line.
            let (mut node, mut label) = (run.first, run.label());
            while let (None, &[only]) = (node.row, &node.runs()[..]) {
                node = only.first;
                label = format!("{label}.{}", only.label());
            }
            let outer = indent.unwrap_or_default();
            let indent = [outer, below].concat();
            lines.push(Line { branches: [outer, branch].concat(), indent: indent.clone(), label, row: node.row });
            node.add_children(Some(&indent), lines);
        }
    }
}

impl Run<'_, '_> {
    fn label(self) -> String {
        match (self.first.numbered(), self.len - 1) {
            (Some((stem, first)), more @ 1..) => format!("{}{{{first}..{}}}", Escaped(stem), first + more),
            _ => Escaped(self.first.key).to_string(),
        }
    }
}
