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
    if let Some(first) = saved.decoded.first() {
        let count = Count(saved.decoded.len(), "quantized or sparse tensor");
        terminal::warning(format_args!("decoded {count} to plain values, starting with `{}`", Escaped(first)));
    }
    if saved.overflows > 0 {
        terminal::warning(format_args!("{} overflowed in the cast", Count(saved.overflows as usize, "finite value")));
    }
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
    let bar = terminal::progress_bar(0);
    let options = options.progress(move |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
    });
    Ok(options.save(checkpoint, &args.output)?)
}
