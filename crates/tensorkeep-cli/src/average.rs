//! `tensorkeep average`.

use std::{path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    Checkpoint, Result,
    text::{Escaped, display_name},
};

use crate::{
    account,
    failure::Outcome,
    input::Reading,
    rules::RuleFlags,
    saving::{self, FolderFlags, Saving},
    terminal::{self, Count},
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep average epoch-8.pt epoch-9.pt epoch-10.pt -o mean.safetensors --subtree state_dict
  tensorkeep average tuned/ hf://owner/base -o soup.safetensors --weights 3,1
  tensorkeep average tuned/ base/ -o task-vector.safetensors --weights 1,-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The checkpoints, in any formats. The rules apply to each
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,

    /// The file to write, whose extension picks the format
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// A weight for each checkpoint; they are divided by their sum, if that is positive [default: equal]
    #[arg(long, value_name = "N,N,...", value_delimiter = ',', allow_hyphen_values = true)]
    weights: Vec<f64>,

    #[command(flatten)]
    saving: Saving,

    #[command(flatten)]
    folder: FolderFlags,

    #[command(flatten)]
    rules: RuleFlags,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    // The mean has none of an input's optimizer or arguments, so it is no update of one.
    saving::check_apart(&args.output, &args.inputs)?;
    let job = args.rules.job()?;
    let open = |input: &PathBuf| job.apply(input, &args.reading.open(input)?);
    let inputs = args.inputs.iter().map(open).collect::<Result<Vec<_>>>()?;
    let mean = match &args.weights[..] {
        [] => Checkpoint::average(&inputs)?,
        weights => Checkpoint::weighted_average(&inputs, weights)?,
    };

    let options = args.folder.add_to(args.saving.options());
    let saved = saving::watched(options, |options| options.save(&mean, &args.output))?;
    account::tell_of(&saved, false);
    account::tell_of_values(&saved);

    let copied =
        mean.tensors().iter().filter(|tensor| !tensor.dtype().is_float() && !tensor.dtype().is_complex()).count();
    let averaged = Count(mean.tensors().len() - copied, "tensor");
    let rest = if copied > 0 {
        format!(", and {copied} integer or boolean ones copied from the first input")
    } else {
        String::new()
    };
    let (path, size) = (Escaped(display_name(&args.output)), BinaryBytes(saved.bytes));
    terminal::say(format_args!(
        "wrote {path} ({size}): {averaged} averaged over {}{rest}",
        Count(inputs.len(), "checkpoint")
    ));
    Ok(ExitCode::SUCCESS)
}
