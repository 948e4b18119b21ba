//! A file that starts with a pickle: a legacy checkpoint, or just that pickle.

use tensorkeep_core::{
    base::{Result, unsupported},
    io::{Cursor, Window},
};

use super::{
    legacy,
    walk::{self, Container},
};
use crate::{Contents, Format, Opening, containers::pickle};

pub(crate) fn read_stream(file: &Window, opening: &Opening) -> Result<Contents> {
    let mut input = Cursor::new(file.clone());
    let first = pickle::load(&mut input, &opening.index)?;
    let (main, mut table, format) = if legacy::is_magic_number(&first) {
        let legacy::Sections { main, table, .. } = legacy::read(file, &mut input, opening)?;
        (main, table, Format::PyTorchLegacy)
    } else {
        check_end(&mut input)?;
        let format = if first.is_joblib() { Format::Joblib } else { Format::Pickle };
        (first, legacy::Table::default(), format)
    };
    let container = Container { storages: &mut table, format, stored: file.len(), classes: None };
    Ok(opening.remember(walk::checkpoint(&main, container, opening)?, file))
}

/// Opening the first pickle alone would silently lose any that follow. A final newline or padding loses nothing.
fn check_end(input: &mut Cursor) -> Result<()> {
    const LONGEST_PADDING: u64 = 64 << 10;
    let rest = input.remaining();
    if rest <= LONGEST_PADDING && input.bytes(rest)?.iter().all(|&byte| byte == 0 || byte.is_ascii_whitespace()) {
        return Ok(());
    }
    Err(unsupported!("{rest} bytes follow its first pickle; save everything as one object"))
}
