//! A file that starts with a pickle: a legacy checkpoint, or just that pickle.

use super::{
    legacy,
    walk::{self, Container},
};
use crate::{
    base::{Error, Result, budget, unsupported},
    checkpoint::Checkpoint,
    formats::{Format, Opening, containers::pickle},
    io::{Cursor, Window},
};

pub(crate) fn read_stream(file: &Window, opening: &Opening) -> Result<Checkpoint> {
    let (mut input, mut budget) = (Cursor::new(file.clone()), budget!(opening.limits, index_bytes));
    let first = pickle::load(&mut input, &mut budget)?;
    let ((main, mut table), format) = match legacy::is_magic_number(&first) {
        true => (legacy::read(file, &mut input, &mut budget, opening)?, Format::PyTorchLegacy),
        false if input.remaining() > 0 => return Err(more_follows(input.remaining())),
        false => ((first, legacy::Table::default()), Format::Pickle),
    };
    walk::checkpoint(
        &main,
        Container { storages: &mut table, format, stored: file.len(), classes: None },
        opening,
        budget,
    )
}

/// Opening the first pickle alone would silently lose the rest.
fn more_follows(bytes: u64) -> Error {
    unsupported!("{bytes} bytes follow its first pickle; save everything as one object")
}
