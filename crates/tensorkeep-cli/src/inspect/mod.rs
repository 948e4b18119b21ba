//! `tensorkeep inspect`.

mod json;
mod listing;
mod measure;
mod quantization;
mod tree;
mod values;

use std::{io::Write, path::PathBuf, process::ExitCode};

use crate::{failure::Outcome, input::Reading, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The checkpoint, in any format
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Print one JSON object, with every tensor and value in full
    #[arg(long)]
    json: bool,

    /// Read every tensor, and give the SHA-256 of its row-major, little-endian values
    #[arg(long)]
    hash: bool,

    /// Read every tensor, and give its range, mean, deviation, zeros, NaNs, infinities and histogram
    #[arg(long)]
    stats: bool,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let checkpoint = args.reading.open(&args.input)?;
    let rows = measure::rows(&checkpoint, args.hash, args.stats)?;
    if args.json {
        terminal::print_json(&json::Listing::new(&checkpoint, &rows))?;
    } else {
        let mut out = terminal::stdout();
        listing::write(&mut out, &args.input, &checkpoint, &rows)?;
        out.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}
