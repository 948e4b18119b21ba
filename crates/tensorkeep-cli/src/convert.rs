//! `tensorkeep convert`.

use std::{path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    __private::{Count, Escaped},
    SaveOptions,
};

use crate::{failure::Outcome, input::Reading, terminal};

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

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let checkpoint = args.reading.open(&args.input)?;
    let bar = terminal::progress_bar(0);
    let options = SaveOptions::new().overwrite(args.force).progress(move |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
    });
    let saved = options.save(&checkpoint, &args.output)?;
    drop(options);

    saved.omitted.iter().for_each(|omission| terminal::warning(format_args!("not carried over: {omission}")));
    let (tensors, size) = (Count(checkpoint.tensors().len(), "tensor"), BinaryBytes(saved.bytes));
    terminal::say(format_args!("wrote {}: {tensors}, {size}", Escaped(args.output.display())));
    Ok(ExitCode::SUCCESS)
}
