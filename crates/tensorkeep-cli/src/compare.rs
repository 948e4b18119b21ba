//! `tensorkeep compare`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use serde::Serialize;
use tensorkeep::{
    text::display_name,
    trace::{Comparison, Trace},
};

use crate::{
    failure::Outcome,
    input::Reading,
    page::{Html, Page},
    terminal,
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep compare original.safetensors port.safetensors
  tensorkeep compare hf://me/traces/f32.safetensors quantized.safetensors --tolerance 0.1

Python's `tensorkeep.trace` records a trace, and so does `trace::record` in Burn and candle.
It exits with 0 if the two runs agree, and with 1 if not.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The trace of the reference
    a: PathBuf,

    /// The trace of the port, on the same inputs
    b: PathBuf,

    /// The relative error that a layer may have [default: what rounding in the runs' types explains]
    #[arg(long, value_name = "ERROR")]
    tolerance: Option<f64>,

    /// Print one JSON object, with every layer
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    html: Html,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    args.html.check()?;
    let open = |path: &Path| Trace::try_from(&args.reading.open_to_look(path)?);
    let reference = args.tolerance.into_iter().try_fold(open(&args.a)?, Trace::with_tolerance)?;
    let comparison = reference.compare(&open(&args.b)?)?;
    terminal::unless_closed(if args.json {
        terminal::print_json(&Report::new(&comparison))
    } else {
        print(&comparison)
    })?;
    let title = format!("{} → {}", display_name(&args.a), display_name(&args.b));
    args.html.write(|| Ok(Page::of_comparison(&title, &comparison)))?;
    Ok(if comparison.first.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(comparison: &Comparison) -> io::Result<()> {
    let mut out = terminal::stdout();
    writeln!(out, "{comparison}")?;
    out.flush()
}

#[derive(Serialize)]
struct Report<'a> {
    first: Option<&'a str>,
    difference: Option<Difference<'a>>,
    precision: String,
    note: Option<&'a str>,
    unpaired: usize,
    layers: Vec<Layer<'a>>,
}

#[derive(Serialize)]
struct Difference<'a> {
    call: Option<usize>,
    value: &'a str,
    reference: Option<&'a str>,
    error: Option<f64>,
    tolerance: f64,
    cause: Option<&'static str>,
    explanation: Option<String>,
}

#[derive(Serialize)]
struct Layer<'a> {
    layer: &'a str,
    reference: &'a str,
    error: f64,
    agrees: bool,
}

impl<'a> Report<'a> {
    fn new(comparison: &'a Comparison) -> Self {
        let first = comparison.first.as_ref();
        let difference = first.map(|first| Difference {
            call: first.call,
            value: &first.value,
            reference: first.reference.as_deref(),
            error: first.error,
            tolerance: first.tolerance,
            cause: first.cause.as_ref().map(|cause| cause.kind()),
            explanation: first.cause.as_ref().map(ToString::to_string),
        });
        let layers = comparison.layers.iter().map(|pair| Layer {
            layer: &pair.layer,
            reference: &pair.reference,
            error: pair.error,
            agrees: pair.agrees,
        });
        Self {
            first: first.map(|first| first.layer.as_str()),
            difference,
            precision: comparison.precision.to_string(),
            note: comparison.note.as_deref(),
            unpaired: comparison.unpaired,
            layers: layers.collect(),
        }
    }
}
