//! `tensorkeep convert`.

use std::{path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    __private::{Count, Escaped},
    Checkpoint, Error, SaveOptions, Saved,
};

use crate::{account, failure::Outcome, input::Reading, rules::RuleFlags, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The checkpoint to read, in any format
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The file to write; its extension picks the format: .safetensors or .bpk
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,

    /// Print what would become of each tensor, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    #[command(flatten)]
    rules: RuleFlags,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let rules = args.rules.rules()?;
    let checkpoint = args.reading.open(&args.input)?.apply(&rules)?;
    let changes = checkpoint.changes();
    changes
        .idle_rules
        .iter()
        .for_each(|rule| terminal::warning(format_args!("the rule {} matched nothing", Escaped(rule))));
    if checkpoint.tensors().is_empty() && !changes.dropped.is_empty() {
        return Err(Error::custom("the rules leave no tensors; `tensorkeep inspect` shows the names").into());
    }

    let saved = save(args, &checkpoint)?;
    saved.omitted.iter().for_each(|omission| terminal::warning(format_args!("not carried over: {omission}")));
    if saved.overflows > 0 {
        terminal::warning(format_args!("{} overflowed in the cast", Count(saved.overflows as usize, "finite value")));
    }
    let (verb, path) = (if args.dry_run { "would write" } else { "wrote" }, Escaped(args.output.display()));
    terminal::say(format_args!("{verb} {path} ({}): {}", BinaryBytes(saved.bytes), account::summary(&checkpoint)));
    Ok(ExitCode::SUCCESS)
}

fn save(args: &Args, checkpoint: &Checkpoint) -> Outcome<Saved> {
    let options = SaveOptions::new().overwrite(args.force);
    if args.dry_run {
        let saved = options.dry_run(checkpoint, &args.output)?;
        account::write_plan(&mut terminal::stdout(), checkpoint)?;
        return Ok(saved);
    }
    let bar = terminal::progress_bar(0);
    let options = options.progress(move |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
    });
    Ok(options.save(checkpoint, &args.output)?)
}
