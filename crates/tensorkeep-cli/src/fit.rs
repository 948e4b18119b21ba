//! `tensorkeep fit`.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
    process::ExitCode,
};

use serde::Deserialize;
use tensorkeep::{
    Checkpoint, Convention, DType, Error, ErrorKind, Result, Tensor,
    text::{Escaped, fold},
};

use crate::{
    failure::Outcome,
    input::Reading,
    terminal::{self, Count},
    warnings,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The checkpoint to adapt
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Any checkpoint with the wanted names and shapes, or the output of `inspect --json`
    target: PathBuf,

    /// TARGET holds the same weights, perhaps cast or quantized, and their values decide
    #[arg(long)]
    by_values: bool,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let target = match args.reading.open(&args.target) {
        Err(error) if matches!(error.kind(), ErrorKind::NotACheckpoint { .. }) => from_listing(&args.target, error),
        opened => opened,
    };
    let (input, target) = (args.reading.open(&args.input)?, target?);
    let proposal = if args.by_values { input.fit_by_values(&target)? } else { input.fit(&target) };
    terminal::unless_closed(terminal::print_escaped(&proposal.rules.to_toml()?))?;

    warnings::print(&proposal.warnings);
    proposal.doubts.iter().for_each(|doubt| terminal::warning(format_args!("doubt: {doubt}")));
    if proposal.unmatched.is_empty() && proposal.doubts.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    terminal::warning(format_args!("{} of the target unmatched:", Count(proposal.unmatched.len(), "tensor")));
    fold(proposal.unmatched.iter().map(|name| (name, "")))
        .iter()
        .for_each(|line| terminal::say(format_args!("  {}", Escaped(&line.text))));
    Ok(ExitCode::FAILURE)
}

/// What `fit` needs of the output of `inspect --json`.
#[derive(Deserialize)]
struct Listing {
    tensors: Vec<Entry>,
    convention: Option<Convention>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
}

/// A file that is no JSON either is refused as `not_a_checkpoint` says.
fn from_listing(path: &Path, not_a_checkpoint: Error) -> Result<Checkpoint> {
    let json = File::open(path)
        .ok()
        .and_then(|file| serde_json::from_reader::<_, serde_json::Value>(BufReader::new(file)).ok());
    let listing = Listing::deserialize(json.ok_or(not_a_checkpoint)?).map_err(|error| {
        Error::custom(format_args!("{}: this is not the output of `inspect --json`: {error}", path.display()))
    })?;
    let mut target = Checkpoint::new();
    listing.convention.into_iter().for_each(|convention| target.set_convention(convention));
    listing
        .tensors
        .iter()
        .try_for_each(|entry| target.insert(&entry.name, Tensor::placeholder(entry.dtype, &entry.shape)?))?;
    Ok(target)
}
