//! Tensors as a tree of their dotted names, with runs of like layers folded into one.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use indicatif::BinaryBytes;
use tensorkeep::text::Escaped;

use super::measure::Row;
use crate::terminal::{DIM, TYPE};

/// A name's further parts stay together, so that no name can deepen the recursion.
const DEEPEST: usize = 32;
/// One very long name doesn't push every other line's columns out.
const WIDEST_COLUMN: usize = 64;

#[derive(Default)]
struct Node<'a> {
    key: &'a str,
    row: Option<&'a Row<'a>>,
    children: Vec<Node<'a>>,
    positions: HashMap<&'a str, usize>,
}

struct Line<'a> {
    branches: String,
    label: String,
    row: Option<&'a Row<'a>>,
}

pub(super) fn write(out: &mut impl Write, rows: &[Row<'_>]) -> io::Result<()> {
    let mut root = Node::default();
    for row in rows {
        row.tensor.name().splitn(DEEPEST, '.').fold(&mut root, Node::child).row = Some(row);
    }
    root.sort_layers();
    let mut lines = Vec::new();
    root.add_children(None, &mut lines);

    let width = |line: &Line<'_>| line.branches.chars().count() + line.label.chars().count();
    let shape = |row: &Row<'_>| format!("{:?}", row.tensor.shape());
    let names = lines.iter().filter(|line| line.row.is_some()).map(width).max().unwrap_or(0).min(WIDEST_COLUMN);
    let types = rows.iter().map(|row| row.tensor.dtype().to_string().len()).max().unwrap_or(0);
    let shapes = rows.iter().map(|row| shape(row).len()).max().unwrap_or(0).min(WIDEST_COLUMN);
    for line in &lines {
        write!(out, "{DIM}{}{DIM:#}{}", line.branches, line.label)?;
        if let Some(row) = line.row {
            let (tensor, gap) = (row.tensor, names.saturating_sub(width(line)));
            let size = if tensor.has_data() || tensor.encoding().is_some() {
                BinaryBytes(tensor.byte_len()).to_string()
            } else {
                "no data".into()
            };
            write!(out, "{:gap$}  {TYPE}{:types$}{TYPE:#}  {:shapes$}  {size:>10}", "", tensor.dtype(), shape(row))?;
            row.notes().iter().try_for_each(|note| write!(out, "  {DIM}{note}{DIM:#}"))?;
        }
        writeln!(out)?;
    }
    if lines.is_empty() { Ok(()) } else { writeln!(out) }
}

impl<'a> Node<'a> {
    fn child(&mut self, key: &'a str) -> &mut Self {
        let position = *self.positions.entry(key).or_insert(self.children.len());
        if position == self.children.len() {
            self.children.push(Self { key, ..Self::default() });
        }
        &mut self.children[position]
    }

    /// The key as a stem and a number, as in `11` or `layer3`.
    fn numbered(&self) -> Option<(&str, u64)> {
        let stem = self.key.trim_end_matches(|c: char| c.is_ascii_digit());
        Some((stem, self.key[stem.len()..].parse().ok()?))
    }

    /// Files that are sorted by name have layer 10 before layer 2.
    fn sort_layers(&mut self) {
        if self.children.iter().all(|child| child.numbered().is_some_and(|(stem, _)| stem.is_empty())) {
            self.children.sort_by_key(|child| child.numbered().map(|(_, number)| number));
        }
        self.children.iter_mut().for_each(Self::sort_layers);
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        let numbers = self.numbered().zip(next.numbered());
        numbers.is_some_and(|(this, next)| this.0 == next.0 && this.1.checked_add(1) == Some(next.1))
            && self.looks_like(next)
    }

    fn looks_like(&self, other: &Self) -> bool {
        let shown = |node: &Self| {
            node.row.map(|row| (row.tensor.dtype(), row.tensor.shape(), row.tensor.has_data(), row.notes()))
        };
        shown(self) == shown(other)
            && self.children.len() == other.children.len()
            && self.children.iter().zip(&other.children).all(|(a, b)| a.key == b.key && a.looks_like(b))
    }

    fn runs(&self) -> Vec<&[Self]> {
        self.children.chunk_by(Self::is_followed_by).collect()
    }

    /// `indent` is `None` at the top, where there are no branches to draw.
    fn add_children(&self, indent: Option<&str>, lines: &mut Vec<Line<'a>>) {
        let runs = self.runs();
        for (index, &run) in runs.iter().enumerate() {
            let (branch, below) = match indent {
                None => ("", ""),
                Some(_) if index + 1 == runs.len() => ("└─ ", "   "),
                Some(_) => ("├─ ", "│  "),
            };
            // A chain of only children shares one line.
            let (mut node, mut label) = (&run[0], run_label(run));
            while let (None, &[only]) = (node.row, &node.runs()[..]) {
                (node, label) = (&only[0], format!("{label}.{}", run_label(only)));
            }
            let indent = indent.unwrap_or_default();
            lines.push(Line { branches: [indent, branch].concat(), label, row: node.row });
            node.add_children(Some(&[indent, below].concat()), lines);
        }
    }
}

fn run_label(run: &[Node<'_>]) -> String {
    match (run[0].numbered(), run.len() as u64 - 1) {
        (Some((stem, first)), more @ 1..) => format!("{}{{{first}..{}}}", Escaped(stem), first + more),
        _ => Escaped(run[0].key).to_string(),
    }
}
