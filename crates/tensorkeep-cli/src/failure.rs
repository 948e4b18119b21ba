//! Why a command stopped.

use std::{io, process::ExitCode};

use tensorkeep::Error;

use crate::{advice, terminal};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", advice::error_text(.0))]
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
