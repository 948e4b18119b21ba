//! The `tensorkeep` command: a thin layer over the library's public API.

mod account;
mod convert;
mod diff;
mod failure;
mod fit;
mod input;
mod inspect;
mod rules;
mod saving;
mod terminal;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;

/// Inspect, convert, compare and rescue model checkpoints, without Python and without running anything in them.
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
    /// Compare the names, shapes, types and values of two checkpoints
    Diff(diff::Args),
    /// Read every byte against every checksum
    Verify(verify::VerifyArgs),
    /// Save the whole tensors of a damaged file
    Salvage(verify::SalvageArgs),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Inspect(args) => inspect::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Verify(args) => verify::verify(&args),
        Command::Salvage(args) => verify::salvage(&args),
        Command::Fit(args) => fit::run(&args),
        Command::Convert(args) => convert::run(&args),
    };
    outcome.unwrap_or_else(Failure::report)
}
