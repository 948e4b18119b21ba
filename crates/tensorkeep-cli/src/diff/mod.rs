//! `tensorkeep diff`.

mod json;
mod listing;

use std::{path::PathBuf, process::ExitCode};

use tensorkeep::{Checkpoint, Difference, Error, Result, Rules, Tolerance, Warning, text::display_name};

use crate::{
    advice,
    failure::Outcome,
    input::Reading,
    page::{Html, Page},
    progress,
    selection::{Filter, Scope, Typed, in_turn},
    terminal,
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

    #[command(flatten)]
    html: Html,

    #[command(flatten, next_help_heading = "Selection, applied to each checkpoint where it matches")]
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
    args.html.check()?;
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
    let title = format!("{} → {}", display_name(&args.a), display_name(&args.b));
    args.html.write(|| Page::of_diff(&title, &diff, &second))?;
    Ok(if diff.different.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn open_both(args: &Args) -> Result<[Checkpoint; 2]> {
    let mut sides = [args.reading.open(&args.a)?, args.reading.open(&args.b)?];
    if let Some(subtree) = args.scope.subtree() {
        // A training checkpoint is often compared with the model that was taken out of it, which has no such subtree.
        let parts = apply_to_both(&sides, &[subtree])?;
        for (whole, part) in sides.iter_mut().zip(parts).filter(|(_, part)| !part.tensors().is_empty()) {
            *whole = part;
        }
    }
    sides = apply_to_both(&sides, &args.scope.prefixes())?;
    if let Some(file) = &args.rules {
        sides[0] = sides[0].apply(&Rules::load(file)?)?;
    }
    args.filter.check_each_keep(&sides.each_ref(), &Rules::new())?;
    let sides = apply_to_both(&sides, &args.filter.flags())?;
    if sides.iter().all(|side| side.tensors().is_empty()) && sides.iter().any(|side| !side.changes().dropped.is_empty())
    {
        return Err(Error::custom("the rules leave no tensors; `tensorkeep inspect` shows the names"));
    }

    // A flag that matches on one side alone is as it should be.
    let is_of_flag = |warning: &Warning| matches!(warning, Warning::IdleRule { .. }) && args.rules.is_none();
    for (path, side) in [&args.a, &args.b].into_iter().zip(&sides) {
        advice::print_warnings_of(path, side.warnings().iter().filter(|warning| !is_of_flag(warning)));
    }
    Ok(sides)
}

/// A flag need only match in one of them.
fn apply_to_both(sides: &[Checkpoint; 2], flags: &[Typed]) -> Result<[Checkpoint; 2]> {
    if flags.is_empty() {
        return Ok(sides.clone());
    }
    let rules = in_turn(flags);
    let results = [sides[0].apply(&rules)?, sides[1].apply(&rules)?];
    flags.iter().try_for_each(|flag| flag.check(&results.each_ref()))?;
    Ok(results)
}

/// A tensor's name, and its parameter's if it is an optimizer's state.
pub(crate) fn labelled(name: &str, parameter: Option<&str>) -> String {
    parameter.map_or_else(|| name.into(), |parameter| format!("{name} (for {parameter})"))
}

pub(crate) fn word_for(difference: Difference) -> &'static str {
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
