//! `tensorkeep convert`.

use std::{path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{__private::Escaped, Checkpoint, SaveOptions, Saved};

use crate::{
    account,
    failure::Outcome,
    input::Reading,
    rules::{self, RuleFlags},
    saving, terminal,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The checkpoint to read, in any format
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The file to write, whose extension picks the format: .safetensors, .bpk, .pt or .npz
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,

    /// Make OUT a folder of safetensors shards of at most this size, such as 2GB, with an index
    #[arg(long, value_name = "SIZE", value_parser = |size: &str| parse_size::parse_size(size))]
    max_shard_size: Option<u64>,

    /// Store tied tensors once; only tensorkeep restores their other names
    #[arg(long)]
    dedupe: bool,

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
    let checkpoint = rules::apply(&args.reading.open(&args.input)?, &rules)?;
    let saved = save(args, &checkpoint)?;
    saving::warn_of_losses(&saved);
    let (verb, path) = (if args.dry_run { "would write" } else { "wrote" }, Escaped(args.output.display()));
    terminal::say(format_args!("{verb} {path} ({}): {}", BinaryBytes(saved.bytes), account::summary(&checkpoint)));
    Ok(ExitCode::SUCCESS)
}

fn save(args: &Args, checkpoint: &Checkpoint) -> Outcome<Saved> {
    let options = args.max_shard_size.into_iter().fold(SaveOptions::new(), SaveOptions::max_shard_size);
    let options = options.overwrite(args.force).dedupe(args.dedupe);
    if args.dry_run {
        let saved = options.dry_run(checkpoint, &args.output)?;
        account::write_plan(&mut terminal::stdout(), checkpoint)?;
        return Ok(saved);
    }
    Ok(saving::save(options, checkpoint, &args.output)?)
}
