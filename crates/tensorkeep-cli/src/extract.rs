//! `tensorkeep extract`.

use std::{io::Write, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use serde_json::json;
use tensorkeep::{
    Extraction, SaveOptions,
    text::{Escaped, display_name},
};

use crate::{
    account,
    failure::Outcome,
    input::Reading,
    progress,
    rules::RuleFlags,
    saving,
    terminal::{self, Count},
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep extract base/ tuned/ -o adapter/ --rank 32
  tensorkeep extract hf://owner/base hf://owner/tuned -o adapter/ --keep '*_proj.weight' --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The model before it was tuned. The rules apply to both
    base: PathBuf,

    /// The same model after fine-tuning
    tuned: PathBuf,

    /// The adapter's folder
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// The rank of each layer's factors
    #[arg(long, value_name = "N", default_value = "16")]
    rank: NonZeroUsize,

    /// Replace the adapter in OUT, if it has one
    #[arg(short, long)]
    force: bool,

    /// Print one JSON object, with the `name` and `error` of each of the `layers`
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    rules: RuleFlags,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    saving::check_apart(&args.output, [&args.base, &args.tuned])?;
    let job = args.rules.job()?;
    let open = |input: &PathBuf| job.apply(input, &args.reading.open(input)?);
    let (base, tuned) = (open(&args.base)?, open(&args.tuned)?);
    let Extraction { adapter, layers, whole, .. } =
        progress::during("factorizing", || base.extract(&tuned, args.rank.get()))?;
    let options = SaveOptions::new().overwrite(args.force);
    let saved = saving::watched(options, |options| options.save(&adapter, &args.output))?;

    if args.json {
        let layers = layers.iter().map(|layer| json!({"name": layer.name, "error": layer.error}));
        terminal::print_json(&json!({"layers": layers.collect::<Vec<_>>(), "whole": whole}))?;
    } else {
        let mut out = terminal::stdout();
        writeln!(out, " error  weight")?;
        for layer in &layers {
            writeln!(out, "{:>5.1}%  {}", 100.0 * layer.error, Escaped(&layer.name))?;
        }
    }
    account::tell_of_generated(&saved, false);
    let worst = layers.iter().map(|layer| layer.error).fold(0.0, f64::max);
    terminal::say(format_args!(
        "wrote {} ({}): {}, with a relative error of up to {:.1}%, and {} stored in full",
        Escaped(display_name(&args.output)),
        BinaryBytes(saved.bytes),
        Count(layers.len(), "layer"),
        100.0 * worst,
        Count(whole.len(), "tensor"),
    ));
    Ok(ExitCode::SUCCESS)
}
