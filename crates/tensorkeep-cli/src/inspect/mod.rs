//! `tensorkeep inspect`.

mod finite;
mod json;
mod listing;
mod measure;
mod quantization;
mod table;
mod tree;
mod values;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use tensorkeep::{Checkpoint, text::display_name};

use self::measure::Row;
use crate::{
    advice,
    failure::Outcome,
    input::Reading,
    page::{Html, Page},
    progress,
    selection::Selection,
    terminal,
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep inspect hf://openai-community/gpt2
  tensorkeep inspect train.pt --subtree model --keep '*.attn.*' --stats
  tensorkeep inspect model.safetensors --check-finite
  tensorkeep inspect model.safetensors --html model.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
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

    /// Like `--stats`, and exit with 1 if any tensor holds NaN or an infinity
    #[arg(long)]
    check_finite: bool,

    #[command(flatten)]
    html: Html,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    reading: Reading,
}

impl Args {
    fn wants_stats(&self) -> bool {
        self.stats || self.check_finite
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    args.html.check()?;
    let checkpoint = args.selection.apply(args.reading.open(&args.input)?)?;
    advice::print_warnings_of(&args.input, checkpoint.warnings());
    args.html.write(|| Page::of_checkpoint(&display_name(&args.input), &checkpoint))?;
    if args.html.is_wanted() && !(args.json || args.hash || args.wants_stats()) {
        return Ok(ExitCode::SUCCESS);
    }
    let rows = progress::during("reading", || measure::rows(&checkpoint, args.hash, args.wants_stats()))?;
    terminal::unless_closed(print(args, &checkpoint, &rows))?;
    if !args.check_finite {
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(note) = finite::note_of_unexamined(&rows) {
        terminal::warning(note);
    }
    Ok(if finite::faults(&rows).next().is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(args: &Args, checkpoint: &Checkpoint, rows: &[Row<'_>]) -> io::Result<()> {
    if args.json {
        return terminal::print_json(&json::Listing::new(checkpoint, rows, args.wants_stats()));
    }
    let mut out = terminal::stdout();
    listing::write(&mut out, &args.input, checkpoint, rows)?;
    if args.wants_stats() {
        finite::write(&mut out, rows)?;
    }
    out.flush()
}
