//! Why a command stopped.

use std::{fmt::Display, io, process::ExitCode};

use tensorkeep::{Error, Remedy};

use crate::terminal;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", with_hint(.0))]
    Library(#[from] Error),
    #[error("can't write to standard output: {0}")]
    Output(#[from] io::Error),
}

pub(crate) type Outcome<T = ExitCode> = Result<T, Failure>;

impl Failure {
    pub(crate) fn report(self) -> ExitCode {
        // The reader, such as `head`, has all that it wants.
        if matches!(&self, Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        terminal::error(self);
        ExitCode::from(2)
    }
}

/// The library's message, with its remedy given as this command's flag.
pub(crate) fn with_hint(error: &Error) -> String {
    with_flag(error, error.remedy())
}

/// A message whose alternate form leaves out its remedy, with the remedy given as this command's flag.
pub(crate) fn with_flag(message: &dyn Display, remedy: Option<Remedy>) -> String {
    let hint = match remedy {
        Some(Remedy::SkipChecksums) => "to read it anyway, use `--no-checksums`".into(),
        Some(Remedy::RaiseLimit(name)) => format!("if you trust it, pass `--limit {name}=N`"),
        Some(Remedy::Overwrite) => "to replace it, use `--force`".into(),
        Some(Remedy::Drop) => "leave it out, as `--drop` does".into(),
        Some(Remedy::Cast(from, to)) => format!("cast them to {to}, as `--cast {from}={to}` does"),
        Some(Remedy::Dequantize) => "make float weights first, with `--dequantize`".into(),
        Some(Remedy::Shard) => "for a folder of shards, use `--max-shard-size`".into(),
        _ => return message.to_string(),
    };
    format!("{message:#}; {hint}")
}
