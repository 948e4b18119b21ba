//! Draws the medians as an SVG: a group of bars for each job, scaled to its slowest contender.

use crate::measure::Outcome;

const WIDTH: usize = 760;
const ROW: usize = 18;
const MARGIN: usize = 16;
const BARS_START: usize = 190;
const LONGEST_BAR: f64 = 490.0;

const OURS: &str = "#0969da";
const PEER: &str = "#d4863b";
const LIMIT: &str = "#afb8c1";

/// A job with one contender has nothing to compare, and is left out.
pub(crate) fn draw(outcomes: &[Outcome]) -> String {
    let (mut shapes, mut y) = (Vec::new(), 0);
    for Outcome { job, figures } in outcomes.iter().filter(|outcome| outcome.figures.len() > 1) {
        y += ROW + ROW / 2;
        shapes.push(format!(r#"<text x="{MARGIN}" y="{y}" font-weight="bold">{}</text>"#, job.title));
        let slowest = figures.iter().map(|each| each.median).fold(0.0, f64::max);
        let colours = [OURS].into_iter().chain(job.peers.iter().map(|_| PEER)).chain([LIMIT]);
        for (each, colour) in figures.iter().zip(colours) {
            y += ROW;
            let (top, length) = (y - 11, (each.median / slowest * LONGEST_BAR).ceil() as usize);
            shapes.extend([
                format!(r#"<text x="{}" y="{y}" text-anchor="end">{}</text>"#, BARS_START - 6, each.name),
                format!(r#"<rect x="{BARS_START}" y="{top}" width="{length}" height="13" fill="{colour}"/>"#),
                format!(r#"<text x="{}" y="{y}">{:.2} s</text>"#, BARS_START + length + 6, each.median),
            ]);
        }
    }
    let (height, shapes) = (y + MARGIN, shapes.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
 font-family="sans-serif" font-size="12">
<title>Median seconds for each job; shorter is better</title>
<rect width="100%" height="100%" fill="white"/>
{shapes}
</svg>
"#
    )
}
