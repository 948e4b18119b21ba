//! Passing on the library's warnings.

use std::path::Path;

use tensorkeep::{
    Warning,
    text::{Escaped, display_name},
};

use crate::{failure::with_flag, terminal};

/// A warning in the terms of this command.
pub(crate) fn text(warning: &Warning) -> String {
    with_flag(warning, warning.remedy())
}

pub(crate) fn print(warnings: &[Warning]) {
    for warning in warnings {
        terminal::warning(text(warning));
    }
}

/// Prints those that opening `input` gave.
pub(crate) fn print_for(input: &Path, warnings: &[Warning]) {
    for warning in warnings {
        terminal::warning(format_args!("{}: {}", Escaped(display_name(input)), text(warning)));
    }
}
