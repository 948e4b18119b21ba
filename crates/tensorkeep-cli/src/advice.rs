//! The library's errors and warnings, with each remedy given as this command's flag.

use std::{fmt::Display, path::Path};

use tensorkeep::{
    Error, ErrorKind, Remedy, Warning,
    text::{Escaped, display_name},
};

use crate::terminal;

pub(crate) fn error_text(error: &Error) -> String {
    let text = with_flags(error, error.remedies());
    match error.kind() {
        ErrorKind::Refused(warning) if warning.needs().is_none() => {
            format!("{text} (with `--strict` or `edit`, a warning is an error)")
        }
        ErrorKind::Truncated { .. } => format!("{text}, or save what is intact with `tensorkeep salvage`"),
        _ => text,
    }
}

pub(crate) fn warning_text(warning: &Warning) -> String {
    with_flags(warning, warning.remedy())
}

pub(crate) fn print_warnings(warnings: &[Warning]) {
    warnings.iter().for_each(|warning| terminal::warning(warning_text(warning)));
}

/// Prints those of the checkpoint at `input`.
pub(crate) fn print_warnings_of<'a>(input: &Path, warnings: impl IntoIterator<Item = &'a Warning>) {
    for warning in warnings {
        terminal::warning(format_args!("{}: {}", Escaped(display_name(input)), warning_text(warning)));
    }
}

/// The alternate form of `message` leaves its remedies out.
fn with_flags(message: &dyn Display, remedies: impl IntoIterator<Item = Remedy>) -> String {
    remedies.into_iter().fold(format!("{message:#}"), |text, remedy| format!("{text}; {}", as_flag(remedy)))
}

fn as_flag(remedy: Remedy) -> String {
    match remedy {
        Remedy::SkipChecksums => "to read it anyway, use `--no-checksums`".into(),
        Remedy::RaiseLimit(name) => format!("if you trust it, pass `--limit {name}=N`"),
        Remedy::AllTensors => "to keep them, use `--all-tensors`".into(),
        Remedy::Allow(kind) => format!("to go ahead anyway, use `--allow {kind}`"),
        Remedy::Overwrite => "to replace it, use `--force`".into(),
        Remedy::Shard => "for a folder of shards, use `--max-shard-size`".into(),
        Remedy::Values(true) => "to save the values too, use `--values`".into(),
        Remedy::Values(false) => "to leave the values out, use `--no-values`".into(),
        Remedy::Include => "to copy it, use `--include`".into(),
        Remedy::SetConfig => "to change a key, use `--set config.KEY=JSON`".into(),
        Remedy::KeepStructure => "to keep the rest of the file, use `tensorkeep edit`".into(),
        Remedy::Drop => "leave it out, as `--drop` does".into(),
        Remedy::Cast(from, to) => format!("cast them to {to}, as `--cast {from}={to}` does"),
        Remedy::Dequantize => "dequantize it first, with `--dequantize`".into(),
        Remedy::AdapterRules => {
            "if the base uses other names, give `--lora-rules` the rules that `fit` prints for the two".into()
        }
        Remedy::Merge => "merge the adapter into the base instead, with `--lora`".into(),
        Remedy::Fit => "get the rules from `tensorkeep fit`, with a .bpk of your model as the target".into(),
        other => other.to_string(),
    }
}
