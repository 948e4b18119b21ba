//! `tensorkeep diff`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use serde::Serialize;
use tensorkeep::{DType, Difference, Distance, Rules, Tensor, TensorDiff, Tolerance, text::Escaped};

use crate::{
    failure::Outcome,
    input::Reading,
    rules,
    terminal::{self, Count},
};

#[derive(clap::Args)]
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

    /// Apply the rules in a TOML file to A first
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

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
    let rules = args.rules.as_ref().map_or(Ok(Rules::new()), Rules::load)?;
    let first = rules::apply(&args.reading.open(&args.a)?, &rules)?;
    let diff = first.diff(&args.reading.open(&args.b)?, Tolerance::new(args.atol, args.rtol))?;
    let entries: Vec<_> = diff.different.iter().map(Entry::new).collect();
    let printed = if args.json {
        terminal::print_json(&Json { same: diff.same, different: &entries })
    } else {
        let mut out = terminal::stdout();
        (entries.iter().try_for_each(|entry| writeln!(out, "{:10}  {}", entry.difference, Escaped(entry.line()))))
            .and_then(|()| writeln!(out, "{} the same, {} different", Count(diff.same, "tensor"), entries.len()))
            .and_then(|()| out.flush())
    };
    terminal::unless_closed(printed)?;
    Ok(if entries.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Its fields are a promise: add to them, and change none.
#[derive(Serialize)]
struct Json<'a> {
    same: usize,
    different: &'a [Entry<'a>],
}

#[derive(Serialize)]
struct Entry<'a> {
    difference: &'static str,
    a: Option<Side<'a>>,
    b: Option<Side<'a>>,
    #[serde(flatten)]
    errors: Option<Errors>,
}

#[derive(Serialize)]
struct Side<'a> {
    name: &'a str,
    dtype: DType,
    shape: &'a [usize],
}

#[derive(Serialize)]
struct Errors {
    max_absolute: f64,
    max_relative: f64,
    cosine: f64,
    outside: u64,
}

impl<'a> Entry<'a> {
    fn new(diff: &'a TensorDiff) -> Self {
        let side = |tensor: &'a Tensor| Side { name: tensor.name(), dtype: tensor.dtype(), shape: tensor.shape() };
        let errors = |Distance { max_absolute, max_relative, cosine, outside, .. }| Errors {
            max_absolute,
            max_relative,
            cosine,
            outside,
        };
        let difference = match diff.difference {
            Difference::Added => "added",
            Difference::Removed => "removed",
            Difference::Renamed => "renamed",
            Difference::Transposed => "transposed",
            Difference::Reshaped => "reshaped",
            Difference::Retyped => "retyped",
            _ => "changed",
        };
        Self {
            difference,
            a: diff.first.as_ref().map(side),
            b: diff.second.as_ref().map(side),
            errors: diff.distance.map(errors),
        }
    }

    fn line(&self) -> String {
        let both = |field: fn(&Side<'_>) -> String| {
            let mut sides: Vec<_> = [&self.a, &self.b].into_iter().flatten().map(field).collect();
            sides.dedup();
            sides.join(" -> ")
        };
        let errors = self.errors.as_ref().map(|Errors { max_absolute, max_relative, cosine, outside }| {
            format!(", {outside} outside the tolerance, max abs {max_absolute:.3e}, max rel {max_relative:.3e}, cosine {cosine:.6}")
        });
        let (name, dtype, shape) = (
            both(|side| side.name.into()),
            both(|side| side.dtype.to_string()),
            both(|side| format!("{:?}", side.shape)),
        );
        format!("{name}: {dtype} {shape}{}", errors.unwrap_or_default())
    }
}
