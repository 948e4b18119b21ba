//! The `tensorkeep` command: a thin layer over the library's public API.

mod account;
mod average;
mod convert;
mod diff;
mod edit;
mod failure;
mod fit;
mod input;
mod inspect;
mod rules;
mod saving;
mod terminal;
#[cfg(feature = "remote")]
mod tls;
mod verify;
mod warnings;

use std::{io::Write, num::NonZeroUsize, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::failure::{Failure, Outcome};

/// Inspect, convert, compare and rescue model checkpoints, without Python and without running anything in them.
#[derive(Parser)]
#[command(name = "tensorkeep", version, after_help = "Any error exits with status 2.")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Threads to read with [default: one a core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

#[derive(Subcommand)]
enum Command {
    /// List a checkpoint's tensors and other values
    Inspect(inspect::Args),
    /// Stream a checkpoint into another format
    Convert(Box<convert::Args>),
    /// Change a checkpoint, and keep its format and nesting
    Edit(Box<edit::Args>),
    /// Write the weighted mean of several checkpoints
    Average(Box<average::Args>),
    /// Print the rules that give a checkpoint the names and shapes of another
    Fit(Box<fit::Args>),
    /// Compare the names, shapes, types and values of two checkpoints
    Diff(diff::Args),
    /// Read every byte against every checksum
    Verify(verify::VerifyArgs),
    /// Save the whole tensors of a damaged file
    Salvage(verify::SalvageArgs),
    /// Print a script of completions for a shell
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    #[cfg(feature = "remote")]
    tls::install_provider();
    run(Cli::parse()).unwrap_or_else(Failure::report)
}

fn run(cli: Cli) -> Outcome {
    if let Some(threads) = cli.threads {
        rayon::ThreadPoolBuilder::new().num_threads(threads.get()).build_global().map_err(tensorkeep::Error::custom)?;
    }
    match cli.command {
        Command::Completions { shell } => {
            // Made in memory first, because the generator panics if its pipe is closed.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tensorkeep", &mut script);
            Ok(std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS)?)
        }
        Command::Inspect(args) => inspect::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Verify(args) => verify::verify(&args),
        Command::Salvage(args) => verify::salvage(&args),
        Command::Fit(args) => fit::run(&args),
        Command::Average(args) => average::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Edit(args) => edit::run(&args),
    }
}
