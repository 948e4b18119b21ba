//! `tensorkeep fit`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::ExitCode,
};

use serde::Deserialize;
use serde_json::json;
use tensorkeep::{
    Checkpoint, Convention, DType, Error, ErrorKind, Limits, Proposal, Result, Rules, Tensor,
    text::{Escaped, decode_text, fold},
};

use crate::{
    advice,
    failure::Outcome,
    input::Reading,
    progress,
    rules::RuleFlags,
    terminal::{self, Count},
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep fit model.pt target.bpk > rules.toml
  tensorkeep fit hf://openai-community/gpt2 gpt2.gguf --by-values

It exits with 1 if something stays unmatched or in doubt.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The checkpoint to adapt
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Any checkpoint with the wanted names and shapes, or the output of `inspect --json`
    target: PathBuf,

    /// TARGET holds the same weights, perhaps cast or quantized, so match the tensors by value
    #[arg(long)]
    by_values: bool,

    /// Print the rules, the doubts with their answers, and what is unmatched, as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: Reading,

    // They answer doubts, and come first in the output.
    #[command(flatten)]
    rules: RuleFlags,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let target = match args.reading.open_to_look(&args.target) {
        Err(error) if matches!(error.kind(), ErrorKind::NotACheckpoint { .. }) => from_listing(&args.target, error),
        opened => opened,
    };
    let job = args.rules.job()?;
    let (input, target) = (job.apply(&args.input, &args.reading.open(&args.input)?)?, target?);
    input.check_loadable()?;
    let mut proposal = progress::during("fitting", || {
        if args.by_values { input.fit_by_values(&target) } else { Ok(input.fit(&target)) }
    })?;
    if let Some(warning) = proposal.warnings.first().filter(|_| job.is_strict()) {
        return Err(Error::from(ErrorKind::Refused(warning.clone())).into());
    }
    advice::print_warnings(&proposal.warnings);
    proposal.rules = job.rules.then(proposal.rules);

    let fits = proposal.unmatched.is_empty() && proposal.doubts.is_empty();
    if args.json {
        terminal::unless_closed(terminal::print_json(&as_json(&proposal, fits)?))?;
    } else {
        terminal::unless_closed(terminal::print_escaped(&proposal.rules.to_toml()?))?;
        explain(&proposal)?;
    }
    Ok(if fits { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Says what the rules leave open.
fn explain(proposal: &Proposal) -> Result<()> {
    for doubt in &proposal.doubts {
        terminal::warning(format_args!("doubt: {}", Escaped(&doubt.question)));
        for answer in &doubt.answers {
            terminal::say(format_args!("  {}:", Escaped(&answer.meaning)));
            for line in rule_lines(&answer.rules)? {
                terminal::say_unwrapped(Escaped(line));
            }
        }
    }
    if !proposal.unmatched.is_empty() {
        terminal::warning(format_args!("{} of the target unmatched:", Count(proposal.unmatched.len(), "tensor")));
        for line in fold(proposal.unmatched.iter().map(|name| (name, ""))) {
            terminal::say(format_args!("  {}", Escaped(&line.text)));
        }
    }
    if proposal.doubts.iter().any(|doubt| !doubt.answers.is_empty()) {
        terminal::say("Save your answers in a file like this, and run `fit` again with `--rules FILE`:");
        terminal::say_unwrapped("version = 1\nrules = [\n    # the lines of your answers\n]");
    }
    Ok(())
}

/// The lines that the rules have in a rules file, which are its indented ones.
fn rule_lines(rules: &Rules) -> Result<Vec<String>> {
    Ok(rules.to_toml()?.lines().filter(|line| line.starts_with(' ')).map(String::from).collect())
}

/// Each set of rules is the text of a rules file.
fn as_json(proposal: &Proposal, fits: bool) -> Result<serde_json::Value> {
    let mut doubts = Vec::new();
    for doubt in &proposal.doubts {
        let mut answers = Vec::new();
        for answer in &doubt.answers {
            answers.push(json!({ "meaning": answer.meaning, "rules": answer.rules.to_toml()? }));
        }
        doubts.push(json!({
            "question": doubt.question,
            "wanted": doubt.wanted,
            "candidates": doubt.candidates,
            "answers": answers,
        }));
    }
    Ok(json!({ "fits": fits, "rules": proposal.rules.to_toml()?, "doubts": doubts, "unmatched": proposal.unmatched }))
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
    // The file may be large and no listing at all.
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(Limits::default().index_bytes).read_to_end(&mut bytes));
    let json = read.ok().and_then(|_| serde_json::from_str::<serde_json::Value>(&decode_text(&bytes)).ok());
    let listing = Listing::deserialize(json.ok_or(not_a_checkpoint)?).map_err(|error| {
        Error::custom(format!("{}: this is not the output of `inspect --json`: {error}", path.display()))
    })?;
    let mut target = Checkpoint::new();
    listing.convention.into_iter().for_each(|convention| target.set_convention(convention));
    listing
        .tensors
        .iter()
        .try_for_each(|entry| target.insert(&entry.name, Tensor::placeholder(entry.dtype, &entry.shape)?))?;
    Ok(target)
}
