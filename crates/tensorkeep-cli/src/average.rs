//! `tensorkeep average`.

use std::{path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    Checkpoint, Result, SaveOptions,
    text::{Escaped, display_name},
};

use crate::{
    failure::Outcome,
    input::Reading,
    model_folder,
    rules::RuleFlags,
    saving,
    terminal::{self, Count},
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep average epoch-8.pt epoch-9.pt epoch-10.pt -o mean.safetensors --subtree state_dict
  tensorkeep average tuned/ hf://owner/base -o soup.safetensors --weights 3,1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The checkpoints, in any formats. The rules apply to each
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,

    /// The file to write, whose extension picks the format
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// A weight for each checkpoint; they are divided by their sum [default: equal]
    #[arg(long, value_name = "N,N,...", value_delimiter = ',', allow_hyphen_values = true)]
    weights: Vec<f64>,

    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,

    /// Make OUT a folder of safetensors shards of at most this size, such as 2GB, with an index
    #[arg(long, value_name = "SIZE", value_parser = |size: &str| parse_size::parse_size(size))]
    max_shard_size: Option<u64>,

    #[command(flatten)]
    rules: RuleFlags,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let rules = args.rules.rules()?;
    let open = |input: &PathBuf| args.rules.apply(&args.reading.open(input)?, &rules);
    let inputs = args.inputs.iter().map(open).collect::<Result<Vec<_>>>()?;
    let mean = match &args.weights[..] {
        [] => Checkpoint::average(&inputs)?,
        weights => Checkpoint::weighted_average(&inputs, weights)?,
    };

    let mut options = SaveOptions::new().overwrite(args.force);
    if let Some(bytes) = args.max_shard_size {
        options = options.max_shard_size(bytes);
    }
    let saved = if args.max_shard_size.is_some() || model_folder::is_named_by(&args.output) {
        saving::watched(options, |options| options.save_model(&mean.clone().into(), &args.output))?
    } else {
        saving::save(options, &mean, &args.output)?
    };
    model_folder::tell_of_files(&saved, false);
    saving::warn_of_losses(&saved);

    let copied =
        mean.tensors().iter().filter(|tensor| !tensor.dtype().is_float() && !tensor.dtype().is_complex()).count();
    let averaged = Count(mean.tensors().len() - copied, "tensor");
    let rest =
        if copied > 0 { format!(", and {copied} of integers or booleans taken from the first") } else { String::new() };
    let (path, size) = (Escaped(display_name(&args.output)), BinaryBytes(saved.bytes));
    terminal::say(format_args!(
        "wrote {path} ({size}): {averaged} averaged over {}{rest}",
        Count(inputs.len(), "checkpoint")
    ));
    Ok(ExitCode::SUCCESS)
}
