//! `tensorkeep track`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use serde::Serialize;
use tensorkeep::{
    DType, Purpose, TensorTrack, Track, series,
    text::{Escaped, display_name, fold},
};

use crate::{
    advice,
    diff::labelled,
    failure::Outcome,
    input::Reading,
    page::{Html, Page},
    progress,
    selection::Selection,
    terminal::{self, Count, DIM, HEADING},
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep track step-*.pt --html run.html
  tensorkeep track output/ --keep '*.mlp.*'
  tensorkeep track hf://owner/model@step1000 hf://owner/model@step2000 --json";

const MOST_LINES: usize = 20;
/// Of each section after the first.
const MOST_MINOR_LINES: usize = 5;
const WIDEST_SPARKLINE: usize = 24;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The checkpoints, which are taken in the order of their numbers; or one folder of them
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,

    /// Print one JSON object, with every tensor at every input
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    html: Html,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    args.html.check()?;
    let paths = series(&args.inputs)?;
    let open = |input: usize| {
        let opened = args.reading.permit(args.reading.options().open(&paths[input])?);
        args.selection.apply(opened).map_err(|error| error.in_file(Some(&display_name(&paths[input]))))
    };
    let mut warnings = Vec::new();
    let track = progress::during("tracking", || {
        Track::of(paths.iter().map(|path| display_name(path)).collect(), |input| {
            open(input).inspect(|checkpoint| warnings.push(checkpoint.warnings().to_vec()))
        })
    })?;
    for (path, warnings) in paths.iter().zip(&warnings) {
        advice::print_warnings_of(path, warnings);
    }
    terminal::unless_closed(if args.json { terminal::print_json(&Report::new(&track)) } else { print(&track) })?;
    args.html.write(|| Page::of_track(&track, open))?;
    Ok(ExitCode::SUCCESS)
}

fn print(track: &Track) -> io::Result<()> {
    let mut out = terminal::stdout();
    let moves = |tensor: &&TensorTrack| {
        tensor.purpose != Purpose::Counter && tensor.points.iter().flatten().any(|point| point.change > Some(0.0))
    };
    let (disturbed, calm): (Vec<_>, Vec<_>) = track.tensors.iter().partition(|tensor| tensor.since().is_some());
    let calm: Vec<_> = calm.into_iter().filter(moves).collect();
    let (weights, states): (Vec<_>, Vec<_>) =
        disturbed.into_iter().partition(|tensor| tensor.purpose == Purpose::Weight);
    write_section(&mut out, "What jumped", &weights, track, MOST_LINES)?;
    write_section(&mut out, "What jumped in the optimizer", &states, track, MOST_MINOR_LINES)?;
    write_section(&mut out, "What moves most, without a jump", &calm, track, MOST_MINOR_LINES)?;
    writeln!(out, "{}", summary(track))?;
    out.flush()
}

/// Layers that went wrong at the same input share a line, with the figures of the most disturbed.
fn write_section(
    out: &mut impl Write,
    title: &str,
    tensors: &[&TensorTrack],
    track: &Track,
    most: usize,
) -> io::Result<()> {
    if tensors.is_empty() {
        return Ok(());
    }
    writeln!(out, "{HEADING}{title}{HEADING:#} {DIM}(bars: the relative change at each input){DIM:#}")?;
    let when = |tensor: &TensorTrack| match (tensor.not_finite_since, tensor.jumped_at) {
        (Some(input), _) => format!(": not finite at {}", track.inputs[input]),
        (None, Some(input)) => format!(": jumped at {}", track.inputs[input]),
        (None, None) => String::new(),
    };
    let lines = fold(tensors.iter().map(|tensor| (labelled(&tensor.name, tensor.parameter.as_deref()), when(tensor))));
    for line in lines.iter().take(most) {
        let worst = tensors[line.first];
        write!(out, "  {}  {}", sparkline(worst), Escaped(&line.text))?;
        if line.count > 1 {
            write!(out, "; the worst of {} is {}", line.count, Escaped(&worst.name))?;
        }
        writeln!(out, "{}", Escaped(figures(worst, &track.inputs)))?;
    }
    if lines.len() > most {
        writeln!(out, "  {DIM}… and {} more; --json has them all{DIM:#}", lines.len() - most)?;
    }
    writeln!(out)
}

fn figures(tensor: &TensorTrack, inputs: &[String]) -> String {
    let Some(input) = tensor.not_finite_since.or(tensor.jumped_at) else {
        let last = (0..inputs.len()).rev().find_map(|input| tensor.relative_change(input));
        return last.map(|change| format!(", last changed by {change:.2e} of its norm")).unwrap_or_default();
    };
    let point = tensor.points[input].unwrap_or_default();
    if tensor.not_finite_since.is_some() {
        let earlier = tensor.jumped_at.filter(|&jump| jump < input);
        let earlier = earlier.map(|jump| format!(", after a jump at {}", inputs[jump])).unwrap_or_default();
        return format!(", {} NaN and {} infinite{earlier}", point.nans, point.infinities);
    }
    let before = tensor.norm(input - 1).unwrap_or_default();
    format!(", norm {before:.3e} -> {:.3e}, up to {:.1}× its usual change", point.norm, tensor.jump)
}

/// A bar stands for several inputs if there are many, and then shows the largest. `!` is for values that are not finite.
fn sparkline(tensor: &TensorTrack) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let change = |input: usize| tensor.relative_change(input).filter(|change| change.is_finite()).unwrap_or(0.0);
    let inputs: Vec<usize> = (1..tensor.points.len()).collect();
    let largest = |inputs: &[usize]| inputs.iter().copied().map(change).fold(0.0, f64::max);
    let is_spoiled = |&input: &usize| {
        tensor.not_finite_since.is_some_and(|since| since <= input)
            && tensor.points[input].is_some_and(|point| point.nans + point.infinities > 0)
    };
    let tallest = largest(&inputs);
    let bar = |inputs: &[usize]| {
        if inputs.iter().any(is_spoiled) { '!' } else { BARS[(7.0 * largest(inputs) / tallest).round() as usize] }
    };
    inputs.chunks(inputs.len().div_ceil(WIDEST_SPARKLINE)).map(bar).collect()
}

/// What went wrong with a tensor, and when.
pub(crate) fn finding(tensor: &TensorTrack, inputs: &[String]) -> Option<String> {
    let jump =
        tensor.jumped_at.map(|at| format!("jumped at {}, up to {:.1}× its usual change", inputs[at], tensor.jump));
    let spoiled = tensor.not_finite_since.map(|at| format!("not finite at {}", inputs[at]));
    [spoiled, jump].into_iter().flatten().reduce(|spoiled, jump| format!("{spoiled}; {jump}"))
}

pub(crate) fn summary(track: &Track) -> String {
    let count = |is_counted: fn(&TensorTrack) -> bool| track.tensors.iter().filter(|tensor| is_counted(tensor)).count();
    let partial = match count(|tensor| tensor.points[1..].iter().any(|point| point.and_then(|at| at.change).is_none()))
    {
        0 => String::new(),
        partial => format!(", {partial} missing or reshaped in some"),
    };
    format!(
        "{} over {}: {} jumped, {} stopped being finite{partial}",
        Count(track.tensors.len(), "tensor"),
        Count(track.inputs.len(), "checkpoint"),
        count(|tensor| tensor.jumped_at.is_some()),
        count(|tensor| tensor.not_finite_since.is_some()),
    )
}

#[derive(Serialize)]
struct Report<'a> {
    inputs: &'a [String],
    tensors: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    dtype: DType,
    shape: &'a [usize],
    parameter: Option<&'a str>,
    since: Option<&'a str>,
    not_finite_since: Option<&'a str>,
    jump: f64,
    norms: Vec<Option<f64>>,
    changes: Vec<Option<f64>>,
    nans: Vec<Option<u64>>,
    infinities: Vec<Option<u64>>,
}

impl<'a> Report<'a> {
    fn new(track: &'a Track) -> Self {
        let named = |input: Option<usize>| input.map(|input| track.inputs[input].as_str());
        let entry = |tensor: &'a TensorTrack| Entry {
            name: &tensor.name,
            dtype: tensor.dtype,
            shape: &tensor.shape,
            parameter: tensor.parameter.as_deref(),
            since: named(tensor.since()),
            not_finite_since: named(tensor.not_finite_since),
            jump: tensor.jump,
            norms: tensor.norms(),
            changes: tensor.relative_changes(),
            nans: tensor.nans(),
            infinities: tensor.infinities(),
        };
        Self { inputs: &track.inputs, tensors: track.tensors.iter().map(entry).collect() }
    }
}
