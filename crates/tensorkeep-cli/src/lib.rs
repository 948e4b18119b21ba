//! The `tensorkeep` command: a thin layer over the library's public API.

mod account;
mod advice;
mod average;
mod compare;
mod convert;
mod diff;
mod edit;
mod extract;
mod failure;
mod fit;
mod input;
mod inspect;
pub mod page;
mod progress;
mod rules;
mod saving;
mod selection;
mod settings;
mod show;
mod terminal;
#[cfg(feature = "remote")]
mod tls;
mod track;
mod verify;
mod wrap;

use std::{ffi::OsString, io::Write, num::NonZeroUsize, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::failure::{Failure, Outcome};

const EXAMPLES: &str = "\
Examples:
  tensorkeep inspect hf://openai-community/gpt2
  tensorkeep convert train.pt model.safetensors --subtree model --cast bf16
  tensorkeep diff train.pt model.safetensors --subtree model

Any error exits with status 2.";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  tensorkeep completions bash > ~/.local/share/bash-completion/completions/tensorkeep
  tensorkeep completions fish > ~/.config/fish/completions/tensorkeep.fish";

/// Inspect, convert, compare and rescue model checkpoints, without Python and without running anything in them.
#[derive(Parser)]
#[command(name = "tensorkeep", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Threads to read with [default: one per core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

#[derive(Subcommand)]
enum Command {
    /// List a checkpoint's tensors and other values
    Inspect(inspect::Args),
    /// Print a tensor's values, or a slice of them
    Show(show::Args),
    /// Stream a checkpoint into another format
    Convert(Box<convert::Args>),
    /// Change a checkpoint, and keep its format and nesting
    Edit(Box<edit::Args>),
    /// Write the weighted mean of several checkpoints, or of adapters
    Average(Box<average::Args>),
    /// Write the LoRA adapter that best approximates the difference of two checkpoints
    Extract(Box<extract::Args>),
    /// Print the rules that give a checkpoint the names and shapes of another
    Fit(Box<fit::Args>),
    /// Compare the names, shapes, types and values of two checkpoints
    Diff(diff::Args),
    /// Name the first layer at which two traces of a model's run differ
    Compare(compare::Args),
    /// Follow each tensor over a series of checkpoints, and say what jumped and when
    Track(track::Args),
    /// Read every byte against every checksum
    #[command(after_help = verify::VERIFY_EXAMPLES)]
    Verify(verify::VerifyArgs),
    /// Save the intact tensors of a damaged file
    Salvage(verify::SalvageArgs),
    /// Print a shell completion script
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: Shell },
}

/// Runs the command with these arguments, of which the first is its name, and returns its exit status.
pub fn run_with(arguments: Vec<OsString>) -> u8 {
    prepare();
    match run(Cli::parse_from(arguments)).unwrap_or_else(Failure::report) {
        status if status == ExitCode::SUCCESS => 0,
        status if status == ExitCode::FAILURE => 1,
        _ => 2,
    }
}

/// Sets up what the library needs of the program that it is part of.
pub fn prepare() {
    #[cfg(feature = "remote")]
    tls::install_provider();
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
        Command::Show(args) => show::run(&args),
        Command::Track(args) => track::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Verify(args) => verify::verify(&args),
        Command::Salvage(args) => verify::salvage(&args),
        Command::Fit(args) => fit::run(&args),
        Command::Average(args) => average::run(&args),
        Command::Extract(args) => extract::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Edit(args) => edit::run(&args),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_has_examples_that_parse_and_one_is_on_the_hub() {
        let command = Cli::command();
        for command in command.get_subcommands().chain([&command]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.starts_with("Examples:"), "{}", command.get_name());
            assert!(help.contains(" hf://") || command.get_name() == "completions", "{}", command.get_name());
            for example in help.lines().filter(|line| line.starts_with("  tensorkeep ")) {
                let words = example.split_whitespace().take_while(|&word| word != ">");
                assert!(Cli::try_parse_from(words.map(|word| word.trim_matches('\''))).is_ok(), "{example}");
            }
        }
    }
}
