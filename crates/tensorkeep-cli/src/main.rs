//! The `tensorkeep` command: a thin layer over the library's public API.

mod account;
mod convert;
mod failure;
mod fit;
mod input;
mod inspect;
mod rules;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;

/// Inspect and convert model checkpoints, without Python and without running anything in them.
#[derive(Parser)]
#[command(name = "tensorkeep", version, after_help = "Any error exits with status 2.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List a checkpoint's tensors and other values
    Inspect(inspect::Args),
    /// Stream a checkpoint into another format
    Convert(Box<convert::Args>),
    /// Print the rules that give a checkpoint the names and shapes of another
    Fit(fit::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Inspect(args) => inspect::run(&args),
        Command::Fit(args) => fit::run(&args),
        Command::Convert(args) => convert::run(&args),
    };
    outcome.unwrap_or_else(Failure::report)
}
