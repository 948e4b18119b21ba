//! Draws the headline result as an SVG: the time of each load, beside its peer's.

use crate::measure::Outcome;

const WIDTH: usize = 760;
const ROW: usize = 20;
const MARGIN: usize = 16;
/// Where the bars start, for a repeated load and for a first one.
const COLUMNS: [(usize, &str); 2] = [(150, "repeated"), (460, "first, after an idle spell")];
const LONGEST_BAR: f64 = 235.0;

const OURS: &str = "#0969da";
const PEER: &str = "#d4863b";

/// Each row's title, and its job in each column.
const LOADS: [(&str, [&str; 2]); 3] = [
    ("A 1 GiB .pt into Burn, mapped", ["burn-mmap", "first-burn-mmap"]),
    ("A 1 GiB .pt into Burn", ["burn", "first-burn"]),
    ("A 1 GiB .pt into candle", ["candle-pt", "first-candle-pt"]),
];

/// `None` unless all of its jobs were run.
pub(crate) fn draw(outcomes: &[Outcome]) -> Option<String> {
    let seconds = |job: &str| {
        let outcome = outcomes.iter().find(|outcome| outcome.job.name == job)?;
        Some([outcome.ours(), outcome.fastest_peer()?].map(|figures| (figures.name, figures.seconds().median)))
    };
    let all: Vec<_> = LOADS.iter().flat_map(|(_, jobs)| jobs).map(|job| seconds(job)).collect::<Option<_>>()?;
    let slowest = all.as_flattened().iter().map(|&(_, seconds)| seconds).fold(0.0, f64::max);

    let mut y = MARGIN + ROW / 2;
    let mut shapes: Vec<_> =
        COLUMNS.map(|(x, title)| format!(r##"<text x="{x}" y="{y}" fill="#57606a">{title}</text>"##)).into();
    for ((title, _), columns) in LOADS.iter().zip(all.chunks(COLUMNS.len())) {
        y += ROW + ROW / 4;
        shapes.push(format!(r#"<text x="{MARGIN}" y="{y}" font-weight="bold">{title}</text>"#));
        for (contender, colour) in [OURS, PEER].into_iter().enumerate() {
            y += ROW;
            shapes.push(format!(r#"<text x="{MARGIN}" y="{y}">{}</text>"#, columns[0][contender].0));
            for ((x, _), column) in COLUMNS.into_iter().zip(columns) {
                let seconds = column[contender].1;
                let (top, length) = (y - 12, (seconds / slowest * LONGEST_BAR).ceil() as usize);
                shapes.push(format!(r#"<rect x="{x}" y="{top}" width="{length}" height="15" fill="{colour}"/>"#));
                shapes.push(format!(r#"<text x="{}" y="{y}">{seconds:.2} s</text>"#, x + length + 6));
            }
        }
    }
    let (height, shapes) = (y + MARGIN, shapes.join("\n"));
    Some(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
 font-family="sans-serif" font-size="13">
<title>Median seconds for each load; shorter is better</title>
<rect width="100%" height="100%" fill="white"/>
{shapes}
</svg>
"#
    ))
}
