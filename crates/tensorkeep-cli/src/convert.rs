//! `tensorkeep convert`.

mod report;

use std::{path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    Checkpoint, SaveOptions, Saved,
    text::{Escaped, display_name},
};

use crate::{account, failure::Outcome, input::Reading, rules::RuleFlags, saving, terminal};

const EXAMPLES: &str = "\
Examples:
  tensorkeep convert train.pt model.safetensors --subtree model --cast bfloat16
  tensorkeep convert hf://openai-community/gpt2 shards --max-shard-size 200MB
  tensorkeep convert model.pt model.bpk --rules rules.toml --strict --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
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

    /// Write only part R, from 0, of a sharded folder that N independent processes write
    #[arg(long, value_name = "R/N", value_parser = parse_part)]
    part: Option<(usize, usize)>,

    /// Store tied tensors once; only tensorkeep restores their other names
    #[arg(long)]
    dedupe: bool,

    /// Print what would become of each tensor, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Print one JSON object that says what became of each tensor, with every warning
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    rules: RuleFlags,

    #[command(flatten)]
    reading: Reading,
}

fn parse_part(text: &str) -> Result<(usize, usize), &'static str> {
    let part = text.split_once('/').and_then(|(rank, of)| rank.parse().ok().zip(of.parse().ok()));
    part.filter(|(rank, of)| rank < of).ok_or("expected R/N, with R from 0 to N - 1")
}

pub(crate) fn run(args: &Args) -> Outcome {
    let rules = args.rules.rules()?;
    let checkpoint = args.rules.apply(&args.reading.open(&args.input)?, &rules)?;
    let saved = save(args, &checkpoint)?;
    saving::warn_of_losses(&saved);
    let (verb, path) = (if args.dry_run { "would write" } else { "wrote" }, Escaped(display_name(&args.output)));
    let path = args.part.map_or(path.to_string(), |(rank, of)| format!("part {rank}/{of} of {path}"));
    terminal::say(format_args!("{verb} {path} ({}): {}", BinaryBytes(saved.bytes), account::summary(&checkpoint)));
    if args.json {
        terminal::print_json(&report::Report::new(&args.output, args.dry_run, &checkpoint, &saved))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn save(args: &Args, checkpoint: &Checkpoint) -> Outcome<Saved> {
    let options = args.max_shard_size.into_iter().fold(SaveOptions::new(), SaveOptions::max_shard_size);
    let options = args.part.into_iter().fold(options, |options, (rank, of)| options.part(rank, of));
    let options = options.overwrite(args.force).dedupe(args.dedupe);
    if args.dry_run {
        let saved = options.dry_run(checkpoint, &args.output)?;
        if !args.json {
            account::write_plan(&mut terminal::stdout(), checkpoint)?;
        }
        return Ok(saved);
    }
    Ok(saving::save(options, checkpoint, &args.output)?)
}
