//! `tensorkeep diff`.

mod json;
mod listing;

use std::{path::PathBuf, process::ExitCode};

use tensorkeep::{Checkpoint, Difference, Error, Result, Rules, Tolerance};

use crate::{
    failure::Outcome,
    input::Reading,
    progress, rules,
    selection::{Filter, Scope},
    terminal, warnings,
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep diff step-1000.pt step-2000.pt --subtree model
  tensorkeep diff hf://openai-community/gpt2 tuned/ --keep 'h.*.attn.*'
  tensorkeep diff f32.pt bf16.safetensors --ignore-types --rtol 0.004

It exits with 0 if the tensors are the same, and with 1 if not.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The first checkpoint, in any format
    a: PathBuf,

    /// The second
    b: PathBuf,

    /// Let values differ by this much
    #[arg(long, default_value_t = 0.0, value_parser = parse_tolerance)]
    atol: f64,

    /// Let values also differ by this fraction of B's
    #[arg(long, default_value_t = 0.0, value_parser = parse_tolerance)]
    rtol: f64,

    /// Count tensors of different types as the same if their values are within the tolerance
    #[arg(long)]
    ignore_types: bool,

    /// Apply the rules in a TOML file to A, before `--keep` and `--drop`
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = "Selecting, in each checkpoint that has such names")]
    scope: Scope,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    reading: Reading,
}

/// Nothing exceeds NaN, so with it every value would pass.
fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|tolerance: &f64| tolerance.is_finite() && *tolerance >= 0.0)
        .ok_or("expected a number, 0 or more")
}

pub(crate) fn run(args: &Args) -> Outcome {
    let [first, second] = open_both(args)?;
    let mut diff = progress::during("comparing", || first.diff(&second, Tolerance::new(args.atol, args.rtol)))?;
    if args.ignore_types {
        diff.same += diff.different.extract_if(.., |tensor| tensor.difference == Difference::Retyped).count();
    }
    let printed = if args.json {
        terminal::print_json(&json::Report::new(&diff))
    } else {
        listing::write(&mut terminal::stdout(), &diff)
    };
    terminal::unless_closed(printed)?;
    Ok(if diff.different.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn open_both(args: &Args) -> Result<[Checkpoint; 2]> {
    let rules_for_first = args.rules.as_ref().map_or(Ok(Rules::new()), Rules::load)?;
    let [first, second] = [args.reading.open(&args.a)?, args.reading.open(&args.b)?];
    let [first, second] =
        apply_to_both(take_subtrees([first, second], &args.scope.subtree())?, &args.scope.prefixes())?;
    let first = rules::apply(&first, &rules_for_first)?;
    apply_to_both([first, second], &args.filter.rules())
}

/// A training checkpoint is often compared with the model that was taken out of it, which has no such subtree.
fn take_subtrees([first, second]: [Checkpoint; 2], subtree: &Rules) -> Result<[Checkpoint; 2]> {
    let [of_first, of_second] = apply_to_both([first.clone(), second.clone()], subtree)?;
    let or_whole = |part: Checkpoint, whole| if part.tensors().is_empty() { whole } else { part };
    Ok([or_whole(of_first, first), or_whole(of_second, second)])
}

/// A rule need only match in one of them.
fn apply_to_both(checkpoints: [Checkpoint; 2], rules: &Rules) -> Result<[Checkpoint; 2]> {
    if rules.is_empty() {
        return Ok(checkpoints);
    }
    let results = [checkpoints[0].apply(rules)?, checkpoints[1].apply(rules)?];
    for (before, after) in checkpoints.iter().zip(&results) {
        warnings::print(&after.warnings()[before.warnings().len()..]);
    }
    let [idle_in_first, idle_in_second] =
        [0, 1].map(|side| &results[side].changes().idle_rules[checkpoints[side].changes().idle_rules.len()..]);
    idle_in_first.iter().filter(|rule| idle_in_second.contains(rule)).for_each(|rule| rules::warn_of_idle(rule));
    if results.iter().all(|result| result.tensors().is_empty()) {
        return Err(Error::custom(rules::NOTHING_LEFT));
    }
    Ok(results)
}

fn word_for(difference: Difference) -> &'static str {
    match difference {
        Difference::Added => "added",
        Difference::Removed => "removed",
        Difference::Renamed => "renamed",
        Difference::Transposed => "transposed",
        Difference::Reshaped => "reshaped",
        Difference::Retyped => "retyped",
        _ => "changed",
    }
}
