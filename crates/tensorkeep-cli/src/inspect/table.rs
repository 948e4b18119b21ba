//! The tree of tensors in columns, as wide as the terminal has room for.

use std::io::{self, Write};

use console::measure_text_width;
use indicatif::BinaryBytes;
use tensorkeep::Tensor;

use super::{
    measure::Row,
    tree::{self, Line},
};
use crate::terminal::{self, DIM, TYPE};

/// One very long name or shape doesn't push every other line's columns out.
const WIDEST_COLUMN: usize = 64;
const SIZE_COLUMN: usize = 10;
const GAP: &str = "  ";

pub(super) fn write(out: &mut impl Write, rows: &[Row<'_>]) -> io::Result<()> {
    let lines = tree::lines(rows);
    let columns = Columns::new(&lines, terminal::width().unwrap_or(usize::MAX));
    for line in &lines {
        columns.write(out, line)?;
    }
    if lines.is_empty() { Ok(()) } else { writeln!(out) }
}

struct Columns {
    names: usize,
    types: usize,
    shapes: usize,
    /// Whether the notes have no room beside their tensors.
    notes_go_below: bool,
}

impl Columns {
    fn new(lines: &[Line<'_>], width: usize) -> Self {
        let widest = |measure: &dyn Fn(&Line<'_>, &Row<'_>) -> usize| {
            lines.iter().filter_map(|line| Some(measure(line, line.row?))).max().unwrap_or(0)
        };
        let types = widest(&|_, row| row.tensor.dtype().to_string().len());
        let shapes = widest(&|_, row| shape(row.tensor).len()).min(WIDEST_COLUMN);
        let room = width.saturating_sub(types + shapes + SIZE_COLUMN + 3 * GAP.len());
        let names = widest(&|line, _| name_width(line)).min(WIDEST_COLUMN).min(room);
        let notes = widest(&|_, row| row.notes().iter().map(|note| GAP.len() + measure_text_width(note)).sum());
        Self { names, types, shapes, notes_go_below: names + notes > room }
    }

    fn write(&self, out: &mut impl Write, line: &Line<'_>) -> io::Result<()> {
        write!(out, "{DIM}{}{DIM:#}{}", line.branches, line.label)?;
        let Some(row) = line.row else { return writeln!(out) };
        let Self { names, types, shapes, .. } = *self;
        let (tensor, padding) = (row.tensor, names.saturating_sub(name_width(line)));
        write!(out, "{:padding$}{GAP}{TYPE}{:types$}{TYPE:#}", "", tensor.dtype())?;
        write!(out, "{GAP}{:shapes$}{GAP}{:>SIZE_COLUMN$}", shape(tensor), size(tensor))?;
        for note in row.notes() {
            if self.notes_go_below {
                write!(out, "\n{DIM}{}{DIM:#}", line.indent)?;
            }
            write!(out, "{GAP}{DIM}{note}{DIM:#}")?;
        }
        writeln!(out)
    }
}

fn name_width(line: &Line<'_>) -> usize {
    line.branches.chars().count() + measure_text_width(&line.label)
}

fn shape(tensor: &Tensor) -> String {
    format!("{:?}", tensor.shape())
}

fn size(tensor: &Tensor) -> String {
    if tensor.has_data() || tensor.encoding().is_some() {
        BinaryBytes(tensor.byte_len()).to_string()
    } else {
        "no data".into()
    }
}
