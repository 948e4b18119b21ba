//! The listing for people.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Write},
    path::Path,
};

use indicatif::{BinaryBytes, HumanCount};
use tensorkeep::{
    Checkpoint, Format, Tensor,
    text::{Escaped, display_name},
};

use super::{
    measure::Row,
    quantization::{self, Total},
    table, values,
};
use crate::terminal::{self, Count, DIM, HEADING};

/// Lines of each section after the tensors, and characters of each line if there is no terminal to fit.
const MOST_LINES: usize = 24;
const LONGEST_LINE: usize = 116;

pub(super) fn write(out: &mut impl Write, path: &Path, checkpoint: &Checkpoint, rows: &[Row<'_>]) -> io::Result<()> {
    let format = checkpoint.format().map(|format| format.to_string());
    let about: Vec<_> = format.into_iter().chain(naming(checkpoint)).collect();
    writeln!(out, "{HEADING}{}{HEADING:#}: {}\n", Escaped(display_name(path)), about.join(", "))?;
    table::write(out, rows)?;

    let ties = checkpoint.ties();
    write_totals(out, checkpoint, &ties)?;
    section(out, "Stored quantized or sparse", quantization::totals(checkpoint).iter().map(scheme_line).collect())?;
    section(out, "Tied", ties.iter().map(|names| names.join(" = ")).collect())?;
    section(out, "Values", values::lines(checkpoint.values()))?;
    section(out, "Metadata", checkpoint.metadata().iter().map(|(key, text)| format!("{key}: {text}")).collect())?;
    section(out, "Python classes and functions named (never run)", checkpoint.python_classes().to_vec())
}

fn scheme_line(total: &Total) -> String {
    let advice = if total.can_dequantize { "; `convert --dequantize` converts them to floats" } else { "" };
    format!("{}: {} in {}{advice}", total.scheme, Count(total.weights, "weight"), BinaryBytes(total.stored_bytes))
}

fn write_totals(out: &mut impl Write, checkpoint: &Checkpoint, ties: &[Vec<&str>]) -> io::Result<()> {
    let repeats: HashSet<&str> = ties.iter().flat_map(|names| &names[1..]).copied().collect();
    let distinct = || checkpoint.tensors().iter().filter(|tensor| !repeats.contains(tensor.name()));
    let elements = distinct().map(|tensor| tensor.element_count() as u64).fold(0, u64::saturating_add);
    let mut by_type = BTreeMap::new();
    for tensor in distinct() {
        let bytes = by_type.entry(tensor.dtype()).or_insert(0u64);
        *bytes = bytes.saturating_add(tensor.byte_len());
    }
    let size = BinaryBytes(distinct().map(Tensor::byte_len).fold(0, u64::saturating_add));
    let count = Count(checkpoint.tensors().len(), "tensor");
    write!(out, "{HEADING}{count}, {} elements, {size}{HEADING:#}", HumanCount(elements))?;

    let types =
        by_type.iter().filter(|_| by_type.len() > 1).map(|(dtype, &bytes)| format!("{dtype} {}", BinaryBytes(bytes)));
    let notes: Vec<_> = types.chain((!ties.is_empty()).then(|| "tied tensors count once".into())).collect();
    if notes.is_empty() { writeln!(out) } else { writeln!(out, " ({})", notes.join(", ")) }
}

fn section(out: &mut impl Write, title: &str, lines: Vec<String>) -> io::Result<()> {
    if !lines.is_empty() {
        writeln!(out, "\n{HEADING}{title}{HEADING:#}")?;
    }
    let longest = terminal::width().map_or(LONGEST_LINE, |width| width.saturating_sub("  …".chars().count()));
    for line in lines.iter().take(MOST_LINES) {
        match line.char_indices().nth(longest) {
            Some((cut, _)) => writeln!(out, "  {}…", Escaped(&line[..cut]))?,
            None => writeln!(out, "  {}", Escaped(line))?,
        }
    }
    match lines.len().saturating_sub(MOST_LINES) {
        0 => Ok(()),
        more => writeln!(out, "  {DIM}… and {more} more; --json has them all{DIM:#}"),
    }
}

/// Whose names and layouts the tensors have, if that is known.
fn naming(checkpoint: &Checkpoint) -> Option<String> {
    // GGUF shares only the axes of a linear weight with PyTorch: its names, and often its rotary rows, are its own.
    if checkpoint.format() == Some(Format::Gguf) {
        return Some("its own names, linear weights [out, in]".into());
    }
    checkpoint.convention().map(|convention| format!("{convention} names and layouts"))
}
