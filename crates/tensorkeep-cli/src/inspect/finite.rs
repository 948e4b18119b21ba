//! Naming the tensors that hold NaN or infinities.

use std::io::{self, Write};

use tensorkeep::text::{Escaped, fold};

use super::measure::Row;
use crate::terminal::{Count, HEADING};

/// The tensor's name, and what it holds that is not finite.
pub(super) fn faults<'a>(rows: &'a [Row<'_>]) -> impl Iterator<Item = (&'a str, &'static str)> {
    rows.iter().filter_map(|row| {
        let stats = row.stats.as_ref()?;
        let held = match (stats.nans, stats.infinities) {
            (0, 0) => return None,
            (_, 0) => ": NaN",
            (0, _) => ": infinities",
            _ => ": NaN and infinities",
        };
        Some((row.tensor.name(), held))
    })
}

/// Tells of the tensors that hold values, and yet have no statistics.
pub(super) fn note_of_unexamined(rows: &[Row<'_>]) -> Option<String> {
    let holds_values = |row: &Row<'_>| row.tensor.has_data() || row.tensor.encoding().is_some();
    let unexamined: Vec<_> = rows.iter().filter(|row| row.stats.is_none() && holds_values(row)).collect();
    let first = Escaped(unexamined.first()?.tensor.name());
    let count = Count(unexamined.len(), "complex, packed or undecodable tensor");
    Some(format!("{count} not examined, starting with `{first}`"))
}

pub(super) fn write(out: &mut impl Write, rows: &[Row<'_>]) -> io::Result<()> {
    writeln!(out)?;
    let count = faults(rows).count();
    if count == 0 {
        let caveat = note_of_unexamined(rows).map(|note| format!(" ({note})")).unwrap_or_default();
        return writeln!(out, "{HEADING}No NaN or infinities{HEADING:#}{caveat}");
    }
    writeln!(out, "{HEADING}NaN or infinities in {}{HEADING:#}", Count(count, "tensor"))?;
    fold(faults(rows)).iter().try_for_each(|line| writeln!(out, "  {}", Escaped(&line.text)))
}
